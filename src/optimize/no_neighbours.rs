//! Workloads are read by `afs-postgres`, so a build without it knows no neighbour.

use std::time::{Duration, Instant};

use afs_core::{Change, Evidence, Reach, Result, Statement, TableName, Trial};

use super::OptimizeOptions;
use super::runner::Runner;

#[derive(Default)]
pub(crate) struct Neighbours {
    pub harmed: Vec<Evidence>,
}

impl Neighbours {
    pub async fn read(
        _: &crate::Target,
        _: &Statement,
        _: &Reach,
        options: &OptimizeOptions,
    ) -> Result<Self> {
        match options.workload.is_empty() {
            true => Ok(Self::default()),
            false => Err(afs_core::Error::unsupported("reading a workload without the `postgres` feature")),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        std::iter::empty()
    }

    pub fn warnings(&self, winner: &Trial) -> Vec<String> {
        Vec::from_iter((!winner.proposal.changes.is_empty()).then(|| "No neighbour was checked.".to_owned()))
    }
}

impl Runner<'_> {
    pub(super) async fn prepare_neighbours(&mut self, _: &[Change]) -> Result<()> {
        Ok(())
    }

    pub(super) async fn try_neighbours(&mut self, _: &mut Trial, _: Duration, _: Instant) -> Result<()> {
        Ok(())
    }
}
