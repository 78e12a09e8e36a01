//! The forks of one run, and which changes are in place on them.

use std::sync::Arc;
use std::time::Duration;

use afs_core::{Application, Call, Change, Error, ErrorKind, ForkProvider, ForkRequest, Kind, Result};

use crate::sampling::Arm;
use crate::site::Site;
use crate::stage::{Control, Stage};

pub(crate) struct Rig {
    pub(crate) site: Site,
    spare: Option<Site>,
    stage: Option<Stage>,
    provider: Arc<dyn ForkProvider>,
    request: ForkRequest,
    pub(crate) call: Call,
    /// The shape of the control's plan before any trial.
    control_shape: String,
    /// A trial changed the fork's row counts enough to change that plan, and there is no other fork.
    pub(crate) has_drifted: bool,
}

impl Rig {
    pub(crate) async fn open(
        provider: Arc<dyn ForkProvider>,
        request: ForkRequest,
        call: Call,
    ) -> Result<Self> {
        let site = Site::open(&*provider, &request).await?;
        let control_shape = site.control.explain(&call).await?.shape();
        Ok(Self {
            site,
            spare: None,
            stage: None,
            provider,
            request,
            call,
            control_shape,
            has_drifted: false,
        })
    }

    /// Starts again on the same forks, for another statement.
    pub(crate) async fn turn_to(&mut self, call: Call, application: &Application) -> Result<()> {
        self.clear().await?;
        if self.request.application != *application {
            self.request.application = application.clone();
            for site in std::iter::once(&mut self.site).chain(&mut self.spare) {
                site.reconnect(application).await?;
            }
        }
        self.control_shape = self.site.control.explain(&call).await?.shape();
        self.call = call;
        Ok(())
    }

    /// Puts exactly these changes in place. Those already there are not built again.
    pub(crate) async fn stage(&mut self, changes: &[Change], limit: Duration) -> Result<&Stage> {
        let stage = match self.stage.take_if(|stage| stage.changes == changes) {
            Some(stage) => stage,
            None => {
                self.clear().await?;
                let mut stage = Stage::build(&*self.site.lab, changes, limit).await?;
                if !changes.is_empty()
                    && let Err(error) = self.place_control(&mut stage).await
                {
                    // So that recovering knows whether the fork is spoiled.
                    self.stage = Some(stage);
                    return Err(error);
                }
                stage
            }
        };
        Ok(self.stage.insert(stage))
    }

    async fn place_control(&mut self, stage: &mut Stage) -> Result<()> {
        if stage.has_unusable_index {
            // An index built over recently updated rows serves no query until it is committed. In DuckDB, nothing
            // new has a size or statistics until then.
            if !self.open_spare().await? {
                return Err(Error::unsupported("a second fork, which this index needs to be tried"));
            }
            (stage.control, stage.spoils_fork) = (Control::Apart, true);
            self.site.lab.commit().await?;
            stage.weigh_if_unknown(&*self.site.lab).await?;
            return self.site.lab.begin().await;
        }
        let locks_readers =
            |change: &Change| matches!(change.kind(), Some(Kind::Partitioning | Kind::Denormalization));
        let blocks = stage.changes.iter().any(locks_readers);
        stage.control = if blocks && self.open_spare().await? {
            Control::Apart
        } else if blocks || self.call.statement.kind.is_write() {
            Control::Undone
        } else {
            Control::Beside
        };
        // The row counts that CREATE INDEX and ANALYZE write are seen by all and outlive a rollback.
        let shape = self.control_arm(Some(stage), self.call.clone()).explain().await?.shape();
        if shape != self.control_shape && stage.control != Control::Apart {
            if self.open_spare().await? {
                (stage.control, stage.spoils_fork) = (Control::Apart, true);
            } else {
                self.has_drifted = true;
            }
        }
        Ok(())
    }

    async fn open_spare(&mut self) -> Result<bool> {
        if self.spare.is_none() {
            match Site::open(&*self.provider, &self.request).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
                site => self.spare = Some(site?),
            }
        }
        Ok(true)
    }

    /// Makes the fork as the source is.
    pub(crate) async fn clear(&mut self) -> Result<()> {
        if self.stage.as_ref().is_some_and(|stage| !stage.changes.is_empty()) {
            self.site.lab.rollback().await?;
        }
        self.forget_stage().await
    }

    /// Like [`clear`](Self::clear), after a failure at any point.
    pub(crate) async fn recover(&mut self) -> Result<()> {
        self.forget_stage().await?;
        self.site.reconnect(&self.request.application).await
    }

    async fn forget_stage(&mut self) -> Result<()> {
        let spoiled = self.stage.take().is_some_and(|stage| stage.spoils_fork);
        match self.spare.take_if(|_| spoiled) {
            Some(spare) => std::mem::replace(&mut self.site, spare).close().await,
            None => Ok(()),
        }
    }

    /// A call without the staged changes.
    pub(crate) fn control(&self, call: Call) -> Arm<'_> {
        self.control_arm(self.stage.as_ref(), call)
    }

    fn control_arm<'a>(&'a self, stage: Option<&'a Stage>, call: Call) -> Arm<'a> {
        let (session, prelude): (_, &[String]) = match (stage, &self.spare) {
            (Some(Stage { control: Control::Apart, .. }), Some(spare)) => (&spare.control, &[]),
            (Some(Stage { control: Control::Beside, .. }), _) => (&self.site.control, &[]),
            (Some(Stage { control: Control::Undone, script, .. }), _) => (&self.site.lab, &script.undo),
            _ => (&self.site.lab, &[]),
        };
        Arm { session: &**session, prelude, call }
    }

    /// A call with the staged changes.
    pub(crate) fn candidate(&self, call: Call) -> Arm<'_> {
        Arm { session: &*self.site.lab, prelude: &[], call }
    }

    pub(crate) async fn close(self) -> Result<()> {
        let closed = self.site.close().await;
        match self.spare {
            Some(spare) => spare.close().await.and(closed),
            None => closed,
        }
    }
}
