//! One fork with its two sessions.

use afs_core::{Application, Fork, ForkProvider, ForkRequest, QueryExecutor, Result};

/// The sessions come first so that they are dropped before their fork.
pub(crate) struct Site {
    /// Where changes are built.
    pub(crate) lab: Box<dyn QueryExecutor>,
    /// Never sees an uncommitted change.
    pub(crate) control: Box<dyn QueryExecutor>,
    pub(crate) fork: Box<dyn Fork>,
}

impl Site {
    pub(crate) async fn open(provider: &dyn ForkProvider, request: &ForkRequest) -> Result<Self> {
        let fork = provider.create(request).await?;
        let lab = fork.connect(&request.application).await?;
        let control = fork.connect(&request.application).await?;
        Ok(Self { lab, control, fork })
    }

    /// Starts again with new sessions, after a failure that may have left the old ones in any state.
    pub(crate) async fn reconnect(&mut self, application: &Application) -> Result<()> {
        self.lab = self.fork.connect(application).await?;
        self.control = self.fork.connect(application).await?;
        Ok(())
    }

    pub(crate) async fn close(self) -> Result<()> {
        drop((self.lab, self.control));
        self.fork.delete().await
    }
}
