//! Finding entries.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Problem, Result};
use crate::head::{self, Head};
use crate::lines::Revisit;
use crate::originals::Originals;
use crate::scan::Standing;
use crate::status::KNOWN;
use crate::{Blackboard, Entry, Status, json, names};

/// Which entries to find. An entry must meet every condition that is set.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Filter {
    engine: Option<String>,
    benchmark: Option<String>,
    query: Option<String>,
    attempt: Option<String>,
    fingerprint: Option<String>,
    tags: Vec<String>,
    statuses: Vec<String>,
    transform: Option<String>,
    run: Option<String>,
    min_speedup: Option<f64>,
    max_speedup: Option<f64>,
    include_superseded: bool,
    limit: Option<usize>,
}

macro_rules! text_conditions {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: impl Into<String>) -> Self {
            self.$name = Some($name.into());
            self
        }
    )*};
}

impl Filter {
    /// Every current entry.
    pub fn new() -> Self {
        Self::default()
    }

    text_conditions! {
        /// Only this engine's.
        engine,
        /// Only this benchmark's.
        benchmark,
        /// Only this query's. `q88`, `Q88`, `q088` and `query_88` are one query; `q88a` is another.
        query,
        /// Only the attempt of this [id](Entry::attempt_id).
        attempt,
        /// Only queries with this [fingerprint](crate::fingerprint), by their SQL or as it was stored.
        fingerprint,
        /// Only attempts that applied this transform, alone or with others.
        transform,
        /// Only this run's.
        run,
    }

    /// Like [`engine`](Self::engine), but fails if the filter already names another.
    pub fn within_engine(self, engine: &str) -> Result<Self> {
        match self.engine.as_deref().map(names::checked_engine).transpose()? {
            Some(named) if named != engine => Err(Error::Invalid(format!(
                "the database is {engine}, and the attempts asked for are {named}'s"
            ))),
            _ => Ok(self.engine(engine)),
        }
    }

    /// Only entries with this tag. When repeated, with all of them.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Only entries with this status, in any case. When repeated, with any of them. A search for a
    /// status that is not one of the six, and that no entry has, is an error.
    pub fn status(mut self, status: impl ToString) -> Self {
        self.statuses.push(status.to_string());
        self
    }

    /// Only known speedups of at least this. An attempt that failed or gave other rows has none.
    pub fn min_speedup(mut self, speedup: f64) -> Self {
        self.min_speedup = Some(speedup);
        self
    }

    /// Only known speedups of at most this.
    pub fn max_speedup(mut self, speedup: f64) -> Self {
        self.max_speedup = Some(speedup);
        self
    }

    /// Earlier versions and retired records too.
    pub fn include_superseded(mut self, include: bool) -> Self {
        self.include_superseded = include;
        self
    }

    /// Only the first so many.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn cut<T>(&self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        all.take(self.limit.unwrap_or(usize::MAX))
    }

    pub(crate) fn first(&self, found: &Selection) -> Selection {
        found.pick(self.cut(0..found.len()))
    }

    fn matches(&self, head: &Head, canonical_query: Option<&str>, originals: &mut Originals<bool>) -> bool {
        let among =
            |names: &[Cow<str>], wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        let speedup = || head.speedup();
        let has_form = |wanted: &String| {
            let holds =
                |statements: &[&str]| statements.iter().any(|sql| afs_sql::fingerprint(sql) == *wanted);
            head.base.fingerprint.text() == *wanted || originals.of(head, holds) == Some(&true)
        };
        canonical_query.is_none_or(|query| names::canonical_query(&head.query()) == query)
            && self.attempt.as_ref().is_none_or(|id| head.identity().to_string() == *id)
            && self.run.as_ref().is_none_or(|run| head.provenance.run_id.text() == *run)
            && self.min_speedup.is_none_or(|least| speedup().is_some_and(|speedup| speedup >= least))
            && self.max_speedup.is_none_or(|most| speedup().is_some_and(|speedup| speedup <= most))
            && (self.statuses.is_empty()
                || self.statuses.iter().any(|status| among(&[head.status()], status.trim())))
            && self.tags.iter().all(|tag| among(&head.tags.list(), tag))
            && self.transform.as_ref().is_none_or(|transform| among(&head.transforms(), transform))
            && self.fingerprint.as_ref().is_none_or(has_form)
    }
}

impl Blackboard {
    /// Finds entries, by file and then in the order they were written.
    pub fn query(&self, filter: &Filter) -> Result<Selection> {
        Ok(filter.first(&self.gather(filter, |(), _| Some(()))?.0))
    }

    /// The entries that meet `filter`, but for its limit, and of which `extract` makes something, with what it made.
    pub(crate) fn gather<S: Default, T: Send>(
        &self,
        filter: &Filter,
        extract: impl Fn(&mut S, &Head) -> Option<T> + Sync,
    ) -> Result<(Selection, Vec<T>)> {
        if [filter.min_speedup, filter.max_speedup].into_iter().flatten().any(f64::is_nan) {
            return Err(Error::Invalid("a bound on the speedup must be a number".into()));
        }
        filter.statuses.iter().try_for_each(|status| self.check_status(status.trim()))?;
        let query = filter.query.as_deref().map(names::canonical_query);
        let (mut paths, mut places, mut values, mut problems) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (_, path) in self.files(filter.engine.as_deref(), filter.benchmark.as_deref())? {
            let scan = self.scan(&path, |(originals, scratch): &mut (_, S), head| {
                filter.matches(head, query.as_deref(), originals).then(|| extract(scratch, head)).flatten()
            });
            let scan = scan?.understood()?;
            for line in scan.lines {
                if let Some(value) =
                    line.value.filter(|_| filter.include_superseded || line.standing == Standing::Current)
                {
                    places.push((paths.len(), line.offset));
                    values.push(value);
                }
            }
            problems.extend(scan.problems);
            paths.push(path);
        }
        let (paths, places, problems) = (paths.into(), places.into(), problems.into());
        Ok((Selection { board: self.clone(), paths, places, likeness: None, problems }, values))
    }

    /// Other tools have statuses of their own.
    fn check_status(&self, status: &str) -> Result<()> {
        let has_it =
            |_: &mut (), head: &Head| head.outcome.status.text().eq_ignore_ascii_case(status).then_some(());
        if Status::known(status).is_none()
            && self.gather(&Filter::new().include_superseded(true), has_it)?.0.is_empty()
        {
            let known = KNOWN.map(|status| status.to_string()).join(", ");
            return Err(Error::Invalid(format!("{status:?} is not a status; use {known}")));
        }
        Ok(())
    }
}

/// The entries that a search found. It holds only their places, and reads them as they are asked for.
#[derive(Debug, Clone)]
pub struct Selection {
    board: Blackboard,
    paths: Arc<[PathBuf]>,
    /// An index into `paths`, and an offset in that file.
    places: Arc<[(usize, u64)]>,
    /// One for each place, where they were ranked by it.
    likeness: Option<Arc<[f64]>>,
    problems: Arc<[Problem]>,
}

impl Selection {
    /// How many entries were found.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether none was.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The lines of the searched files that could not be read.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// The entries at these positions; a position past the end is ignored.
    #[must_use]
    pub fn pick(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        let positions = Vec::from_iter(positions.into_iter().filter(|position| *position < self.len()));
        let likeness =
            self.likeness.as_ref().map(|all| positions.iter().map(|position| all[*position]).collect());
        Self {
            places: positions.iter().map(|position| self.places[*position]).collect(),
            likeness,
            ..self.clone()
        }
    }

    /// For what [`Blackboard::like`] found, how like each entry's statement is, from 0 to 1.
    pub fn likeness(&self) -> Option<&[f64]> {
        self.likeness.as_deref()
    }

    pub(crate) fn with_likeness(&self, ranked: impl Iterator<Item = (usize, f64)>) -> Self {
        let (positions, likeness): (Vec<_>, Vec<_>) = ranked.unzip();
        Self { likeness: Some(likeness.into()), ..self.pick(positions) }
    }

    /// Reads each entry's [id](Entry::attempt_id).
    pub fn attempt_ids(&self) -> impl Iterator<Item = Result<String>> + Send + use<> {
        self.read(|line| Ok(head::read(line, |head| head.identity().to_string())?))
    }

    /// As [`Blackboard::interruptible`].
    #[must_use]
    pub fn interruptible(mut self, flag: Arc<std::sync::atomic::AtomicBool>) -> Self {
        self.board = self.board.interruptible(flag);
        self
    }

    /// Reads the entries one at a time.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> + Send + use<> {
        self.read(str::parse)
    }

    /// Reads each entry as its line of standard JSON, which is faster than loading it.
    pub fn json_lines(&self) -> impl Iterator<Item = Result<String>> + Send + use<> {
        self.read(|line| Ok(json::standardize(line).into_owned()))
    }

    /// Loads all the entries.
    pub fn to_vec(&self) -> Result<Vec<Entry>> {
        self.entries().collect()
    }

    pub(crate) fn board(&self) -> &Blackboard {
        &self.board
    }

    pub(crate) fn read<T>(
        &self,
        convert: fn(&str) -> Result<T>,
    ) -> impl Iterator<Item = Result<T>> + Send + use<T> {
        let selection = self.clone();
        let mut open: Option<(usize, Revisit)> = None;
        (0..self.len()).map(move |position| {
            selection.board.check_interrupt()?;
            let (file, offset) = selection.places[position];
            let reader = match open.take().filter(|(open_file, _)| *open_file == file) {
                Some((_, reader)) => reader,
                None => Revisit::open(&selection.paths[file])?,
            };
            convert(open.insert((file, reader)).1.text(offset)?)
        })
    }
}
