//! The last stage: a ranked change, written out for the person who will make it.

mod guide;

use std::collections::BTreeMap;

use afs_core::Proposal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advisor::Advisor;
use crate::change::Change;
use crate::cost::{CostAnalysis, ImpactType};
use crate::detect::{DetectedPattern, Level};
use crate::number::duration;
use crate::tradeoff::{BrokenLimit, Conflict, PrioritizedRecommendation, Tradeoff};
use crate::{oracle, proposal};

/// About 10 minutes saved a day, on a busy table.
const HIGH_PRIORITY: f64 = 50.0;
/// About 20 seconds.
const MEDIUM_PRIORITY: f64 = 20.0;
const NO_SQL: &str = "-- No SQL can be written until the prerequisites are met.\n";

/// One change, with all that is needed to make it, test it and take it back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FinalRecommendation {
    /// Unique within a result.
    pub recommendation_id: String,
    /// The change in a line.
    pub title: String,
    /// High from a score of 50, medium from 20.
    pub priority: Level,
    /// From 0 to 100.
    pub priority_score: f64,
    /// Whether it is recommended.
    pub accepted: bool,
    /// How the priority and the decision came about.
    pub decision_rationale: String,
    /// The constraints that it breaks.
    pub broken_limits: Vec<BrokenLimit>,
    /// Its conflicts with other changes.
    pub conflicts: Vec<Conflict>,
    /// The pattern that it answers.
    pub pattern: DetectedPattern,
    /// The change and its estimates.
    pub cost_analysis: CostAnalysis,
    /// How to make it.
    pub implementation: Implementation,
    /// On PostgreSQL, its typed changes with their SQL and undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Proposal>,
    /// How to take it back.
    pub rollback: RollbackPlan,
    /// How to tell whether it worked.
    pub testing: TestingApproach,
    /// What is given up for it.
    pub tradeoffs: Vec<Tradeoff>,
    /// A language model's commentary, if a caller adds one.
    pub llm_insights: Option<String>,
    /// What it did on a fork, where it was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<crate::MeasuredChange>,
}

/// How to make a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Implementation {
    /// A script for psql or SQL*Plus. It removes nothing, and existing statements keep working.
    pub sql: String,
    /// For a change that moves data: ends the copying, once the application is ready to write to the new table.
    pub cutover_sql: Option<String>,
    /// The new text of each statement that gains only with one, by its id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewritten: BTreeMap<String, String>,
    /// What to do, in order.
    pub steps: Vec<String>,
    /// The script's time and the work around it.
    pub estimated_duration: String,
    /// What must hold first.
    pub prerequisites: Vec<String>,
}

/// How to take a change back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RollbackPlan {
    /// A script that brings the first schema back with every row. It refuses to run after a cutover.
    pub sql: String,
    /// What to do, in order.
    pub steps: Vec<String>,
    /// The change's operational risk.
    pub data_loss_risk: Level,
}

/// How to tell whether a change worked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TestingApproach {
    /// The order of the rollout.
    pub strategy: String,
    /// What to watch.
    pub metrics_to_monitor: Vec<String>,
    /// What must be seen before it stays.
    pub success_criteria: Vec<String>,
}

/// A change as text to run.
#[derive(Default)]
pub(crate) struct Written {
    pub(crate) setup: String,
    pub(crate) undo: String,
    pub(crate) cutover: Option<String>,
    /// What the application is to use, as SQL names it.
    pub(crate) made: String,
    /// A statement of the new kind, where it is not obvious.
    pub(crate) example: Option<String>,
    pub(crate) prerequisites: Vec<String>,
    pub(crate) proposed: Option<proposal::Proposed>,
}

impl FinalRecommendation {
    /// Takes a proposal for its own, with that one's scripts.
    pub fn adopt(&mut self, mut proposal: Proposal) {
        // A statement that waits for its lock holds up everyone behind it. A concurrent build holds up nobody.
        let script = |statements: &[String]| -> String {
            let bounded = |sql: &String| match sql.starts_with("BEGIN") || sql.starts_with("ALTER TABLE") {
                true => format!("SET lock_timeout = '5s';\n{sql};\nRESET lock_timeout;\n"),
                false => format!("{sql};\n"),
            };
            statements.iter().map(bounded).collect()
        };
        (self.implementation.sql, self.rollback.sql) = (script(&proposal.setup), script(&proposal.undo));
        (proposal.id, proposal.title) = (self.recommendation_id.clone(), self.title.clone());
        "recommend".clone_into(&mut proposal.proposer);
        self.proposal = Some(proposal);
    }
}

pub(crate) fn write(advisor: &Advisor<'_>, ranked: PrioritizedRecommendation) -> FinalRecommendation {
    let cost = ranked.cost_analysis;
    let change =
        Change::resolve(&cost.change, advisor).map_err(|fault| format!("Correct the change: {fault}."));
    let drafted = advisor.drafted.lock().ok().and_then(|mut all| all.remove(&cost.change_id));
    let write = |change: Change| match advisor.tables.is_oracle() {
        true => oracle::write(advisor, &change),
        false => drafted
            .filter(|it| it.0 == change)
            .map_or_else(|| proposal::propose(advisor, &change), |it| Ok(it.1))
            .map(|it| Written { proposed: Some(it), ..Written::default() })
            .map_err(|why| format!("It cannot be made: {why}.")),
    };
    let mut written = change.clone().and_then(write).unwrap_or_else(|needed| Written {
        setup: NO_SQL.to_owned(),
        undo: NO_SQL.to_owned(),
        made: "what the script makes".to_owned(),
        prerequisites: vec![needed],
        ..Written::default()
    });
    let mut guide = guide::write(&cost.change, &written, advisor.tables.is_oracle());
    written.prerequisites.extend(change.iter().flat_map(|change| guide::prerequisites(advisor, change)));
    guide.tradeoffs.extend(measured_tradeoffs(&cost));
    guide.tradeoffs.extend(ranked.tradeoffs);

    let burden = &cost.maintenance_burden;
    let script_time = if cost.build_time_ms < 1_000.0 {
        "under a second".to_owned()
    } else {
        format!("about {}", duration(cost.build_time_ms))
    };
    let (proposal, mut rewritten) =
        written.proposed.map(|it| (Some(it.proposal), it.rewritten)).unwrap_or_default();
    // One that is rejected for gaining nothing keeps its texts, so that it can be measured.
    let gains = &cost.performance_impact;
    rewritten.retain(|id, _| gains.queries_improved == 0 || gains.improved().any(|it| it.query_id == *id));
    let mut advice = FinalRecommendation {
        recommendation_id: format!("REC-{}", cost.change_id),
        title: guide.title,
        priority: match ranked.priority_score {
            HIGH_PRIORITY.. => Level::High,
            MEDIUM_PRIORITY.. => Level::Medium,
            _ => Level::Low,
        },
        priority_score: ranked.priority_score,
        accepted: ranked.accept_decision,
        decision_rationale: ranked.decision_rationale,
        broken_limits: ranked.broken_limits,
        conflicts: ranked.conflicts,
        pattern: ranked.pattern,
        rollback: RollbackPlan {
            steps: rollback_steps(burden.app_changes_required, written.cutover.is_some()),
            sql: written.undo,
            data_loss_risk: burden.operational_risk,
        },
        implementation: Implementation {
            sql: written.setup,
            cutover_sql: written.cutover,
            rewritten,
            steps: guide.steps,
            estimated_duration: format!(
                "{script_time} for the script, and {} h of work",
                burden.dba_effort_hours
            ),
            prerequisites: written.prerequisites,
        },
        testing: testing(&cost),
        tradeoffs: guide.tradeoffs,
        cost_analysis: cost,
        llm_insights: None,
        measured: None,
        proposal: None,
    };
    proposal.into_iter().for_each(|proposal| advice.adopt(proposal));
    advice
}

fn measured_tradeoffs(cost: &CostAnalysis) -> Vec<Tradeoff> {
    let (impact, storage) = (&cost.performance_impact, &cost.storage_cost);
    let slower = (impact.queries_degraded > 0).then(|| {
        let impact = format!(
            "An estimated {} a day is lost, over {}.",
            duration(impact.time_cost_ms_per_day),
            count(impact.queries_degraded, "statement")
        );
        Tradeoff::new(
            "Slower statements",
            impact,
            "Time them on a copy first; affected_query_details lists them.",
        )
    });
    let larger = (storage.additional_storage_mb + storage.transitional_storage_mb >= 1.0).then(|| {
        let size = |mb: f64| afs_core::units::size(mb * afs_core::units::MB);
        let mut impact = format!("It adds an estimated {}", size(storage.additional_storage_mb.max(0.0)));
        if storage.transitional_storage_mb > 0.0 {
            impact = format!(
                "{impact}, and up to {} while the data is in two places",
                size(storage.transitional_storage_mb)
            );
        }
        Tradeoff::new(
            "Storage",
            impact + ".",
            "Check the free space on the server, its replicas and its backups.",
        )
    });
    slower.into_iter().chain(larger).collect()
}

fn rollback_steps(application_changed: bool, has_cutover: bool) -> Vec<String> {
    let steps = [
        (
            has_cutover,
            "If the cutover has been run, the newest rows are in the new table: copy them back and drop it by hand. The script is for before then.",
        ),
        (application_changed, "Return the application to its former statements."),
        (true, "Roll back any later recommendation on the same tables, then run the rollback script."),
        (true, "Check that the statements' times are as they were."),
    ];
    steps.into_iter().filter(|(applies, _)| *applies).map(|(_, step)| step.to_owned()).collect()
}

fn testing(cost: &CostAnalysis) -> TestingApproach {
    let impact = &cost.performance_impact;
    let strategy = if cost.maintenance_burden.app_changes_required {
        "Rehearse on a copy. Run the new statements in the shadow of the old and compare their rows, then move 10% of the traffic, then all."
    } else {
        "Rehearse on a copy, apply in a quiet period, and compare the next day's workload with this one."
    };
    let watched = [ImpactType::Improvement, ImpactType::Degradation].into_iter().filter_map(|direction| {
        let most = impact.affected_query_details.iter().find(|detail| detail.impact_type == direction)?;
        let [now, then] = [most.current_cost_ms, most.estimated_new_cost_ms].map(afs_core::units::time);
        Some(format!("Mean time of {}: {now} now, an estimated {then} after", most.query_id))
    });
    let general = [format!("Size of {}", cost.change.table_name), "CPU use and lock waits".to_owned()];
    let gain = match impact.net_time_ms_per_day {
        net if net > 0.0 => format!("The workload's time falls by about {} a day", duration(net)),
        _ => "The application gains something other than time, since none is expected".to_owned(),
    };
    TestingApproach {
        strategy: strategy.to_owned(),
        metrics_to_monitor: watched.chain(general).collect(),
        success_criteria: vec![
            "Old and new statements return the same data".to_owned(),
            gain,
            "No frequent statement slows by more than its estimate".to_owned(),
        ],
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
