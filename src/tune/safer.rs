//! A chosen B-tree that could refuse a long row gives way to a form that takes every row, where that does about
//! as well.

use std::time::Duration;

use afs_bench::safer_forms;
use afs_consensus::about_as_fast;
use afs_core::{Draft, Index, Result};

use super::lab::{Lab, Set};

/// A form that takes this many times longer to build than its B-tree does not do about as well.
const BUILD_PATIENCE: f64 = 4.0;
const LEAST_BUILD_LIMIT: Duration = Duration::from_secs(5);

impl Lab<'_> {
    pub async fn prefer_safer_forms(&mut self) -> Result<()> {
        for candidate in self.chosen.clone() {
            if std::mem::replace(&mut self.candidates[candidate].was_challenged, true) {
                continue;
            }
            for form in self.safer_candidates(candidate).await? {
                let swapped = &(&self.chosen - &Set::from([candidate])) | &Set::from([form]);
                if self.fits_budget(&(&swapped | &self.pinned)) && self.does_about_as_well(&swapped).await? {
                    self.ban(candidate);
                    self.chosen = swapped;
                    break;
                }
            }
        }
        Ok(())
    }

    pub async fn safer_candidates(&mut self, candidate: usize) -> Result<Vec<usize>> {
        let known = &self.candidates[candidate];
        let limit = Duration::from_secs_f64(BUILD_PATIENCE * known.built.ms / 1000.0).max(LEAST_BUILD_LIMIT);
        self.build_safer_forms(&known.index.clone(), limit).await
    }

    pub async fn build_safer_forms(&mut self, index: &Index, limit: Duration) -> Result<Vec<usize>> {
        let all = self.subjects.iter().map(|subject| &subject.evidence);
        let reaching: Vec<_> =
            all.filter(|evidence| evidence.catalog.table(&index.table).is_some()).collect();
        let Some(evidence) = reaching.first() else { return Ok(Vec::new()) };
        let plans: Vec<_> = reaching.iter().map(|evidence| &evidence.plan).collect();
        let forms = safer_forms(self.shelf.release().await?, index, &evidence.catalog, &plans, limit).await?;
        let gated = |form: Index| {
            let mut draft = Draft::default();
            draft.setup.push(afs_sql::unnamed_index(&form));
            afs_sql::gate(&draft, &evidence.statement, &evidence.catalog).ok()
        };
        let forms = forms.into_iter().filter(|form| !afs_propose::index_exists(form, &evidence.catalog));
        let mut built = Vec::new();
        for proposal in forms.filter_map(gated).collect::<Vec<_>>() {
            built.extend(self.build(proposal, limit).await?);
        }
        Ok(built)
    }

    /// Whether every call is about as fast under a set as under the chosen one.
    async fn does_about_as_well(&mut self, set: &Set) -> Result<bool> {
        let (chosen, other) = (self.plan_all(&self.chosen.clone()).await?, self.plan_all(set).await?);
        for (at, (chosen, other)) in chosen.into_iter().zip(other).enumerate() {
            for (case, (best, route)) in
                chosen.into_iter().zip(other).enumerate().filter(|(_, (a, b))| a != b)
            {
                let known = &self.subjects[at].cases[case];
                let (base_ms, best_ms) = (known.base_ms(), known.ms(best));
                if route != 0 {
                    self.time(at, case, route, set, 2.0 * best_ms).await?;
                }
                if !about_as_fast(base_ms, best_ms, self.subjects[at].cases[case].ms(route)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
