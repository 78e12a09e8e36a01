//! Rewrites: other text with the same answer.
//!
//! A statement's names are resolved once, by the binder. Each of the [rules] then checks its conditions against the
//! facts in the catalog, and says which it relied on. The plan only decides what is worth a trial.

pub(crate) mod block;
mod chain;
mod needs;
mod patterns;
mod rule;
mod rules;
mod symptoms;

use afs_core::{Catalog, Draft, Evidence, Kind, Proposer, Result, Trial, async_trait};
use afs_sql::binder::duckdb;

use self::chain::Chain;
use self::rule::Rule;
use self::rules::Book;
use crate::rounds;

/// After a speedup of this, an unlikely rewrite is not worth its trial.
const ENOUGH: f64 = 30.0;

/// Proposes rewrites whose conditions hold in the catalog and which the plan suggests will help.
#[derive(Clone, Copy, Debug, Default)]
pub struct RewriteProposer;

impl RewriteProposer {
    /// The rewrite that the rules of these names make of a statement today.
    pub fn again(evidence: &Evidence, transforms: &[String]) -> Option<Draft> {
        let (sql, catalog) = (&evidence.statement.sql, duckdb::readable(&evidence.catalog));
        let (book, start) = (Book::of(evidence.engine, sql), Chain::start(sql, &evidence.columns, &catalog)?);
        let rules = transforms.iter().filter_map(|name| book.all().find(|rule| rule.name == name));
        let chain = rules.fold(start, |chain, rule| chain.then_opening(rule, book.openers).unwrap_or(chain));
        chain.drafts(&[], 1.0).into_iter().next()
    }

    /// Every rewrite that holds for a statement, alone and in chains, whether or not it would be faster. `columns`
    /// are the names in its result, which only DuckDB needs. It is public for tests that run the rules on a server.
    #[doc(hidden)]
    pub fn applicable(sql: &str, columns: &[String], catalog: &Catalog) -> Vec<Draft> {
        let (book, catalog) = (Book::of(catalog.engine, sql), duckdb::readable(catalog));
        let Some(start) = Chain::start(sql, columns, &catalog) else { return Vec::new() };
        let sequences =
            book.simplifying.iter().map(std::slice::from_ref).chain(book.reshaping.iter().copied());
        let mut chains: Vec<_> = sequences.flat_map(|sequence| follow(&start, sequence, book)).collect();
        chains.push(start.then_all(book.all()));
        distinct(chains.iter().flat_map(|chain| chain.drafts(Kind::ALL, 0.5)).collect())
    }
}

#[async_trait]
impl Proposer for RewriteProposer {
    fn name(&self) -> &str {
        "rewrite"
    }

    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> Result<Vec<Draft>> {
        if evidence.round > 2 || evidence.engine != evidence.catalog.engine {
            return Ok(Vec::new());
        }
        let (book, catalog) =
            (Book::of(evidence.engine, &evidence.statement.sql), duckdb::readable(&evidence.catalog));
        let start = Chain::start(&evidence.statement.sql, &evidence.columns, &catalog);
        let drafts_of = |chains: Vec<Chain>| {
            let promise = |chain: &Chain| {
                chain.rules.iter().map(|rule| (rule.promise)(&evidence.plan)).fold(0.0, f64::max)
            };
            let mut drafts = distinct(
                chains.iter().flat_map(|chain| chain.drafts(&evidence.kinds, promise(chain))).collect(),
            );
            drafts.sort_by(|a, b| b.promise.total_cmp(&a.promise));
            drafts
        };
        let mut drafts = match (evidence.round, &start) {
            (0, _) => Vec::from_iter(calls_opened(evidence)),
            (1, Some(start)) => drafts_of(second_round(start, book, trials)),
            _ => Vec::new(),
        };
        if let Some(start) = &start {
            // The less likely wait for later rounds, and for those only while there is much left to gain.
            let is_open = rounds::leader(trials).is_none_or(|leader| leader.speedup < Some(ENOUGH));
            if evidence.round == 0 || is_open {
                let mut rest = drafts_of(first_round(start, book, evidence));
                rest.retain(|draft| !trials.iter().any(|trial| is_trial_of(trial, draft)));
                drafts.extend(rest);
            }
        }
        drafts.truncate(book.max_drafts);
        Ok(drafts)
    }
}

/// The gate lays a rewrite out anew, and adds to its setup.
fn is_trial_of(trial: &Trial, draft: &Draft) -> bool {
    trial.proposal.transforms == draft.transforms && trial.proposal.setup.is_empty() == draft.setup.is_empty()
}

/// No rule takes a statement that calls a volatile function.
fn calls_opened(evidence: &Evidence) -> Option<Draft> {
    let mut draft = Draft::default();
    draft.query = Some(afs_sql::definition::with_calls_opened(&evidence.statement.sql, &evidence.catalog)?);
    draft.proof = Some(vec!["the statement and the functions that it calls only read".to_owned()]);
    (draft.transforms, draft.promise) = (vec!["open_volatile_call".to_owned()], 0.9);
    draft.reason =
        "A VOLATILE function runs for every row, serves no index and is not inlined, so its call goes in a \
        subquery, or its query in its place."
            .to_owned();
    Some(draft)
}

/// The simplifications together, since they rarely hurt, and each reshaping on top of them.
fn first_round<'a>(start: &Chain<'a>, book: &Book, evidence: &Evidence) -> Vec<Chain<'a>> {
    let is_likely = |rule: &&'static Rule| (rule.promise)(&evidence.plan) > 0.0;
    let simplified = book.simplifying.iter().copied().filter(is_likely);
    let simplified =
        simplified.fold(start.clone(), |chain, rule| chain.then_opening(rule, book.openers).unwrap_or(chain));
    let sequences = book.reshaping.iter().filter(|sequence| sequence.first().is_some_and(is_likely));
    let mut reshaped: Vec<_> = sequences.flat_map(|sequence| follow(&simplified, sequence, book)).collect();
    reshaped.reverse();
    [vec![simplified], reshaped].concat()
}

/// Joins the rules that helped separately. If none did, tries apart those that were only tried together.
fn second_round<'a>(start: &Chain<'a>, book: &Book, trials: &[Trial]) -> Vec<Chain<'a>> {
    let names = |trial: &Trial, rule: &Rule| trial.proposal.transforms.iter().any(|name| name == rule.name);
    let gained: Vec<_> = trials.iter().filter(|trial| trial.gain().is_some()).collect();
    let helped: Vec<_> = book.all().filter(|rule| gained.iter().any(|trial| names(trial, rule))).collect();
    if !helped.is_empty() {
        let joined = start.then_all(helped);
        let is_new = !gained.iter().any(|trial| joined.rules.iter().all(|rule| names(trial, rule)));
        return is_new.then_some(joined).into_iter().collect();
    }
    let tried: Vec<_> =
        book.simplifying.iter().filter(|rule| trials.iter().any(|trial| names(trial, rule))).collect();
    if tried.len() > 1 { tried.into_iter().filter_map(|rule| start.then(rule)).collect() } else { Vec::new() }
}

/// The chain after the first rule, and after each later one that holds.
fn follow<'a>(start: &Chain<'a>, sequence: &[&'static Rule], book: &Book) -> Vec<Chain<'a>> {
    let Some((first, rest)) = sequence.split_first() else { return Vec::new() };
    let mut chains = Vec::from_iter(start.then_opening(first, book.openers));
    for rule in rest {
        chains.extend(chains.last().and_then(|chain| chain.then_opening(rule, book.openers)));
    }
    chains
}

fn distinct(drafts: Vec<Draft>) -> Vec<Draft> {
    let mut seen = std::collections::HashSet::new();
    drafts.into_iter().filter(|draft| seen.insert((draft.query.clone(), draft.setup.clone()))).collect()
}
