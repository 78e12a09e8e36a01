//! The forks of one run, and the state that they are in.
//!
//! A state has two parts. Indexes that many trials share are built once and committed, and those that a statement
//! must not see are dropped in savepoints, which takes a tenth of a millisecond each. A trial's own changes are built
//! in a transaction on top of those. A rollback takes back both.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afs_core::units::milliseconds;
use afs_core::{
    Application, Call, Change, Error, ErrorKind, ExistingIndex, Fork, ForkInfo, ForkProvider, ForkRequest,
    Kind, Phase, QueryExecutor, Result, State,
};
use afs_sql::{Mode, script};

use crate::audit::{Difference, inventory};
use crate::sampler::Arm;
use crate::stage::Stage;

pub(crate) const DROP_LIMIT: Duration = Duration::from_secs(60);
/// How many applications' sessions are kept open.
const MAX_SESSIONS: usize = 8;

/// What building a change for good took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Built {
    /// The size of what it made.
    pub bytes: u64,
    /// The time.
    pub ms: f64,
}

/// A fork and its sessions, which come first so that they are dropped before it.
struct Site {
    /// The first is in use, and holds the transaction.
    sessions: Vec<(Application, Box<dyn QueryExecutor>)>,
    /// For the same application as the first. It never sees an uncommitted change.
    control: Option<Box<dyn QueryExecutor>>,
    fork: Box<dyn Fork>,
}

impl Site {
    async fn open(provider: &dyn ForkProvider, request: &ForkRequest) -> Result<Self> {
        Ok(Self::on(provider.create(request).await?))
    }

    fn on(fork: Box<dyn Fork>) -> Self {
        Self { sessions: Vec::new(), control: None, fork }
    }

    fn is_for(&self, application: &Application) -> bool {
        self.sessions.first().is_some_and(|(held, _)| held == application)
    }

    async fn turn_to(&mut self, application: &Application) -> Result<&dyn QueryExecutor> {
        if !self.is_for(application) {
            let session = match self.sessions.iter().position(|(held, _)| held == application) {
                Some(at) => self.sessions.remove(at),
                None => (application.clone(), self.fork.connect(application).await?),
            };
            self.sessions.insert(0, session);
            self.sessions.truncate(MAX_SESSIONS);
            self.control = None;
        }
        Ok(self.session())
    }

    fn session(&self) -> &dyn QueryExecutor {
        &*self.sessions[0].1
    }

    async fn close(self) -> Result<()> {
        drop((self.sessions, self.control));
        self.fork.delete().await
    }
}

fn is_vacuum(change: &Change) -> bool {
    matches!(change, Change::Vacuum { .. })
}

/// No transaction can hold it, and nothing takes it back.
async fn vacuum(session: &dyn QueryExecutor, changes: &[Change], limit: Duration) -> Result<()> {
    let vacuums: Vec<_> = changes.iter().filter(|change| is_vacuum(change)).cloned().collect();
    for sql in script(&vacuums, Mode::Online).setup {
        session.execute(&sql, limit).await?;
    }
    Ok(())
}

/// Puts states in place on a fork, and [compares](Self::compare) a statement's runs in two of them.
pub struct Bench {
    site: Site,
    /// A second fork, which stays as the source is.
    spare: Option<Site>,
    /// Where the fork has been changed for good, the one on which the control runs.
    twin: Option<Site>,
    /// Absent where a new fork would be unlike the one in use.
    provider: Option<Arc<dyn ForkProvider>>,
    request: ForkRequest,
    /// What drops each committed index; nothing once it is gone.
    drops: Vec<String>,
    /// Those that the bench built. The others are the user's.
    built: Vec<usize>,
    /// What was committed and cannot be hidden.
    pub(crate) lasting: Vec<Change>,
    /// What each open savepoint has dropped.
    layers: Vec<Vec<usize>>,
    stage: Option<Stage>,
    /// No rollback makes the fork as the source is, so the control runs on the spare, which then takes over.
    is_apart: bool,
    /// A call whose plan shows whether a trial has spoiled the fork, with the shape that it should have.
    sentinel: Option<(Application, Call, u64)>,
    /// The time limit on building a state's changes.
    pub build_limit: Duration,
}

impl Bench {
    /// Makes a fork.
    pub async fn open(provider: Arc<dyn ForkProvider>, request: ForkRequest) -> Result<Self> {
        request.progress.enter(Phase::Forking);
        let fork = provider.create(&request).await?;
        Ok(Self { provider: Some(provider), ..Self::between(None, fork, request).await? })
    }

    /// Takes over a fork that has been changed for good, and one that is as it was before. A comparison's first
    /// state is then on that one.
    pub async fn between(
        before: Option<Box<dyn Fork>>,
        after: Box<dyn Fork>,
        request: ForkRequest,
    ) -> Result<Self> {
        let (mut site, mut twin) = (Site::on(after), before.map(Site::on));
        if let Some(twin) = &mut twin {
            twin.turn_to(&request.application).await?;
        }
        site.turn_to(&request.application).await?;
        let (spare, drops, built, lasting, layers, stage, is_apart, sentinel) = Default::default();
        let build_limit = DROP_LIMIT;
        Ok(Self {
            site,
            spare,
            twin,
            provider: None,
            request,
            drops,
            built,
            lasting,
            layers,
            stage,
            is_apart,
            sentinel,
            build_limit,
        })
    }

    /// The fork in use.
    pub fn fork(&self) -> &ForkInfo {
        self.site.fork.info()
    }

    /// The changes that are in place, with what building them showed.
    pub fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    /// Has the fork replaced as soon as a trial changes this call's plan for good. That is for a fork on which
    /// nothing is committed.
    pub fn watch(&mut self, application: &Application, call: &Call, shape: u64) {
        self.sentinel = Some((application.clone(), call.clone(), shape));
    }

    /// An application's session with the database in this state. What is in place already is not built again. With
    /// nothing hidden and no changes, it is in no transaction.
    pub async fn enter(&mut self, application: &Application, state: &State) -> Result<&dyn QueryExecutor> {
        if let Some(twin) = &mut self.twin {
            twin.turn_to(application).await?;
        }
        let wanted: BTreeSet<_> =
            state.hidden.iter().copied().filter(|at| !self.drops[*at].is_empty()).collect();
        let is_same_session = self.site.is_for(application);
        let is_wanted = |layer: &&Vec<usize>| is_same_session && layer.iter().all(|at| wanted.contains(at));
        let kept = self.layers.iter().take_while(is_wanted).count();
        let dropped: BTreeSet<_> = self.layers[..kept].iter().flatten().copied().collect();
        let layer: Vec<_> = wanted.difference(&dropped).copied().collect();
        let staged = self.stage.as_ref().map_or(&[][..], |stage| &stage.changes);
        if is_same_session && kept == self.layers.len() && layer.is_empty() && staged == state.changes {
            return Ok(self.site.session());
        }
        self.roll_back_to(kept).await?;
        let sql = self.dropping(&layer);
        self.site.turn_to(application).await?;
        if state.changes.iter().any(is_vacuum) {
            if !self.branch().await? {
                return Err(Error::unsupported("a second fork, which VACUUM needs to be tried"));
            }
            vacuum(self.site.session(), &state.changes, self.build_limit).await?;
        }
        let session = self.site.session();
        if !layer.is_empty() {
            session.begin().await?;
            self.layers.push(layer);
            session.execute(&sql, DROP_LIMIT).await?;
        }
        if !state.changes.is_empty() {
            self.stage = Some(Stage::build(session, &state.changes, self.build_limit).await?);
            self.place_control(application).await?;
        }
        Ok(self.site.session())
    }

    /// An application's sessions before and after the lasting change. With one fork, they are the same.
    pub async fn sides(&mut self, application: &Application) -> Result<[&dyn QueryExecutor; 2]> {
        self.enter(application, &State::default()).await?;
        Ok([self.twin.as_ref().unwrap_or(&self.site).session(), self.site.session()])
    }

    /// Deletes the fork that is as it was before, so that states are compared on top of the change.
    pub async fn drop_twin(&mut self) -> Result<()> {
        match self.twin.take() {
            Some(twin) => twin.close().await,
            None => Ok(()),
        }
    }

    /// A session in no transaction, for work that may be done as any application.
    pub async fn release(&mut self) -> Result<&dyn QueryExecutor> {
        self.roll_back_to(0).await?;
        Ok(self.site.session())
    }

    async fn roll_back_to(&mut self, layers: usize) -> Result<()> {
        let levels = self.layers.drain(layers..).count() + usize::from(self.stage.take().is_some());
        for _ in 0..levels {
            self.site.session().rollback().await?;
        }
        match self.spare.take_if(|_| std::mem::take(&mut self.is_apart)) {
            Some(spare) => std::mem::replace(&mut self.site, spare).close().await,
            None => Ok(()),
        }
    }

    /// Starts again with new sessions, after a failure that may have left the old ones in any state.
    pub async fn recover(&mut self) -> Result<()> {
        (self.stage, self.layers) = (None, Vec::new());
        self.roll_back_to(0).await?;
        for site in [&mut self.site].into_iter().chain(&mut self.twin) {
            let session = site.fork.connect(&self.request.application).await?;
            (site.sessions, site.control) = (vec![(self.request.application.clone(), session)], None);
        }
        Ok(())
    }

    /// Lets the fork be changed for good. Until the next rollback the control runs on a second fork, which then
    /// takes over. Returns false where there can be none.
    async fn branch(&mut self) -> Result<bool> {
        let Some((application, _)) = self.site.sessions.first() else { return Ok(false) };
        let Some(provider) = &self.provider else { return Ok(false) };
        let spare = match &mut self.spare {
            Some(spare) => spare,
            // It would lack them.
            None if !self.drops.is_empty() => return Ok(false),
            None => match Site::open(&**provider, &self.request).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
                site => {
                    let spare = self.spare.insert(site?);
                    let (session, sql) =
                        (spare.turn_to(application).await?, script(&self.lasting, Mode::Transaction).setup);
                    vacuum(session, &self.lasting, self.build_limit).await?;
                    for sql in sql {
                        session.execute(&sql, self.build_limit).await?;
                    }
                    spare
                }
            },
        };
        spare.turn_to(application).await?;
        self.is_apart = true;
        Ok(true)
    }

    async fn place_control(&mut self, application: &Application) -> Result<()> {
        let Some(stage) = &self.stage else { return Ok(()) };
        let locks_readers = stage.changes.iter().filter_map(Change::kind).any(Kind::rewrites_a_table);
        // These lock them too, and are quick to take back before each run of the control.
        let is_quick = |it: &Change| matches!(it, Change::Policies { .. } | Change::Compression { .. });
        let has_quick_lock = stage.changes.iter().any(is_quick);
        if stage.has_unusable_index {
            // An index built over recently updated rows serves no query until it is committed. In DuckDB, nothing
            // new has a size or statistics until then.
            if !self.branch().await? {
                return Err(Error::unsupported("a second fork, which this index needs to be tried"));
            }
            let session = self.site.session();
            session.commit().await?;
            if let Some(stage) = &mut self.stage {
                stage.weigh_if_unknown(session).await?;
            }
            return session.begin().await;
        }
        if locks_readers {
            self.branch().await?;
        } else if self.layers.is_empty() && self.site.control.is_none() {
            self.site.control = Some(self.site.fork.connect(application).await?);
        }
        if let Some(stage) = &mut self.stage {
            stage.locks_readers = locks_readers || has_quick_lock || !self.layers.is_empty();
        }
        // The row counts that CREATE INDEX and ANALYZE write are seen by all and outlive a rollback.
        if let Some((_, call, shape)) =
            self.sentinel.as_ref().filter(|(own, ..)| own == application && !self.is_apart)
            && self.control(call.clone()).explain().await?.digest() != *shape
        {
            self.branch().await?;
        }
        Ok(())
    }

    /// A call without the staged changes.
    pub(crate) fn control(&self, call: Call) -> Arm<'_> {
        let apart = self.twin.as_ref().or(self.spare.as_ref().filter(|_| self.is_apart));
        match (apart, &self.stage, &self.site.control) {
            (Some(apart), ..) => Arm::new(apart.session(), call),
            // A second session reads the same pages. A write there would wait for the build's lock.
            (_, Some(stage), Some(beside)) if !stage.locks_readers && !call.statement.kind.is_write() => {
                Arm::new(&**beside, call)
            }
            (_, Some(stage), _) => Arm { prelude: stage.undo.clone(), ..self.candidate(call) },
            // The same session, since two can differ in speed by luck.
            _ => self.candidate(call),
        }
    }

    /// A call with the staged changes.
    pub(crate) fn candidate(&self, call: Call) -> Arm<'_> {
        Arm::new(self.site.session(), call)
    }

    pub(crate) fn dropping<'a>(&self, indexes: impl IntoIterator<Item = &'a usize>) -> String {
        indexes.into_iter().map(|at| self.drops[*at].as_str()).collect()
    }

    /// Builds changes for good, and checks that they did only what they declare.
    pub async fn commit(&mut self, changes: &[Change], limit: Duration) -> Result<Built> {
        let session = self.release().await?;
        vacuum(session, changes, limit).await?;
        session.begin().await?;
        let work = async {
            let (before, started) = (inventory(session, changes).await?, Instant::now());
            session.execute(&(script(changes, Mode::Transaction).setup.join(";\n") + ";"), limit).await?;
            let (ms, after) = (milliseconds(started.elapsed()), inventory(session, changes).await?);
            let difference = Difference::between(&before, &after);
            difference.check_declared(changes)?;
            session.commit().await?;
            Ok(Built { bytes: difference.new_bytes(), ms })
        };
        match work.await {
            Err(error) => session.rollback().await.and(Err(error)),
            built => {
                let is_lasting = |change: &&Change| change.kind().is_some_and(|kind| !kind.is_index());
                self.lasting.extend(changes.iter().filter(is_lasting).cloned());
                built
            }
        }
    }

    /// Builds an index for good, which a state can hide. It is known by the number of those before it.
    pub async fn add(&mut self, index: &Change, limit: Duration) -> Result<Built> {
        let changes = std::slice::from_ref(index);
        let built = self.commit(changes, limit).await?;
        self.built.push(self.drops.len());
        self.drops.push(script(changes, Mode::Transaction).undo.join(";") + ";");
        Ok(built)
    }

    /// Brings the fork up to another's: its lasting changes, and the indexes that a state needs. `indexes` has the
    /// changes that build each one that the other has added, and `hidden` says which can wait.
    pub async fn follow(
        &mut self,
        leader: &Self,
        indexes: &[&[Change]],
        hidden: &BTreeSet<usize>,
    ) -> Result<()> {
        let limit = leader.build_limit;
        if let changes @ [_, ..] = &leader.lasting[self.lasting.len()..] {
            self.commit(changes, limit).await?;
        }
        self.drops.resize(indexes.len(), String::new());
        for (at, changes) in indexes.iter().enumerate() {
            if !hidden.contains(&at) && !self.built.contains(&at) {
                self.commit(changes, limit).await?;
                self.built.push(at);
                self.drops[at].clone_from(&leader.drops[at]);
            }
        }
        Ok(())
    }

    /// Lets a state hide one of the user's indexes too, and returns its number among those that were added.
    pub fn adopt(&mut self, index: &ExistingIndex) -> usize {
        self.drops.push(script(&[Change::DropIndex(index.clone())], Mode::Transaction).setup.concat() + ";");
        self.drops.len() - 1
    }

    /// Drops added indexes for good.
    pub async fn discard(&mut self, indexes: &[usize]) -> Result<()> {
        let sql = self.dropping(indexes);
        indexes.iter().for_each(|at| self.drops[*at].clear());
        if sql.is_empty() { Ok(()) } else { self.release().await?.execute(&sql, DROP_LIMIT).await }
    }

    /// Drops what was added, since a fork that the user supplied lives on, and deletes the forks.
    pub async fn close(mut self) -> Result<()> {
        let discarded = self.discard(&self.built.clone()).await;
        let twin = self.drop_twin().await;
        let closed = self.site.close().await.and(discarded).and(twin);
        match self.spare {
            Some(spare) => spare.close().await.and(closed),
            None => closed,
        }
    }
}
