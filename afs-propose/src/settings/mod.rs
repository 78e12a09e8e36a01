//! The plan scanner: planner and memory settings for the one statement.
//!
//! The first round tries what the plan itself points at. The second turns each method that the plan uses off, on top
//! of the leader where there is one. Later rounds do the same to each new plan. That reaches the plans of all sets of
//! switches, since to turn off a method that a plan does not use leaves it as it is. A setting that gives a known
//! plan is never timed, so most of these cost a millisecond.

mod duckdb;
mod memory;

use afs_core::{
    Draft, Engine, Evidence, Operator, Plan, PlanNode, Proposer, Result, Settings, Trial, TrialStatus,
    async_trait,
};
use afs_sql::printed::{Term, canonical};

use crate::reading::{Access, Reading};
use crate::rounds;

/// The leader's remaining time is worth a scan only above this.
const WORTH_SCANNING_MS: f64 = 3.0;
/// A nested loop whose outer side gives this many times the expected rows was chosen by mistake.
const MISJUDGED: f64 = 10.0;

/// Some settings, and why they might help.
struct Probe {
    settings: Vec<(&'static str, String)>,
    transform: &'static str,
    reason: String,
    note: Option<String>,
    promise: f64,
}

impl Probe {
    fn new(settings: &[(&'static str, &str)], transform: &'static str, reason: &str, promise: f64) -> Self {
        let settings = settings.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        Self { settings, transform, reason: reason.to_owned(), note: None, promise }
    }

    fn draft(self, base: Option<&Trial>) -> Draft {
        let mut draft = base.map(|trial| rounds::extend(trial, |_| true)).unwrap_or_default();
        if self.note.is_some() {
            draft.notes.retain(|note| !note.starts_with(memory::NOTE));
        }
        draft.settings.extend(self.settings.into_iter().map(|(name, value)| (name.to_owned(), value)));
        draft.notes.extend(self.note);
        rounds::add_transform(&mut draft, self.transform);
        rounds::add_reason(&mut draft, &self.reason);
        draft.promise = self.promise;
        draft
    }
}

/// Proposes planner and memory settings.
pub(crate) struct PlanScanner;

#[async_trait]
impl Proposer for PlanScanner {
    fn name(&self) -> &str {
        "plan_scanner"
    }

    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> Result<Vec<Draft>> {
        Ok(match evidence.engine {
            Engine::PostgreSql => drafts(evidence, trials),
            Engine::DuckDb => duckdb::drafts(evidence, trials),
            _ => Vec::new(),
        })
    }
}

fn drafts(evidence: &Evidence, trials: &[Trial]) -> Vec<Draft> {
    let leader = rounds::leader(trials);
    let is_small = leader.is_some_and(|leader| rounds::time_left_ms(leader) < WORTH_SCANNING_MS);
    if is_small || rounds::is_settled(evidence, leader) {
        return Vec::new();
    }
    let plan = leader.and_then(|leader| leader.plan.as_ref()).unwrap_or(&evidence.plan);
    let mut current = evidence.catalog.settings.clone();
    current.extend(leader.iter().flat_map(|leader| leader.proposal.settings.clone()));

    let mut probes = pointed_at(plan, &current);
    // The broad scan runs on what the first round left, and again whenever there is a new leader.
    if evidence.round == 1 || leader.is_some_and(|leader| leader.round + 1 == evidence.round) {
        probes.extend(methods(&Reading::new(plan, &evidence.catalog)));
        probes.extend(costs_and_limits(plan, &current));
    }
    probes.retain(|probe| probe.settings.iter().any(|(name, value)| current.get(*name) != Some(value)));
    let mut drafts: Vec<_> = probes.into_iter().map(|probe| probe.draft(leader)).collect();
    drafts.extend(pairs(evidence, trials, leader));
    drafts
}

/// What the plan shows to be wrong.
fn pointed_at(plan: &Plan, current: &Settings) -> Vec<Probe> {
    let mut probes: Vec<_> = memory::probe(plan, current).into_iter().collect();
    probes.extend(plan.jit.then(|| no_compiling(plan)));
    if current.get("plan_cache_mode").is_some_and(|mode| mode == "force_generic_plan") {
        let why = "One plan serves all values, and may be a poor one for these";
        probes.push(Probe::new(&[("plan_cache_mode", "force_custom_plan")], "custom_plans", why, 0.6));
    }
    let is_misjudged = |node: &PlanNode| {
        let surprises = |input: &PlanNode| match input.actual_rows {
            Some(rows) => rows > MISJUDGED * input.estimated_rows.max(1.0),
            None => input.estimated_rows <= 2.0,
        };
        node.operator() == Operator::NestedLoop && node.children.iter().take(1).any(surprises)
    };
    if plan.nodes().any(is_misjudged) {
        let why = "A nested loop was chosen for far fewer rows than it may get";
        probes.push(Probe::new(&[("enable_nestloop", "off")], "disable_nestloop", why, 0.3));
    }
    if plan.planning_ms.zip(plan.execution_ms).is_some_and(|(planning, running)| planning > running.max(2.0))
    {
        let why = "Planning takes longer than running, and joining in the written order plans fastest";
        probes.push(Probe::new(&[("join_collapse_limit", "1")], "fix_join_order", why, 0.4));
    }
    probes
}

fn no_compiling(plan: &Plan) -> Probe {
    let share = plan.jit_ms.zip(plan.execution_ms).map_or(0.3, |(jit, all)| (jit / all).min(1.0));
    let why = "The plan's cost is high enough to be compiled, and compiling may take longer than it saves";
    Probe::new(&[("jit", "off")], "disable_jit", why, 0.2 + 0.75 * share)
}

/// Turns off each method that has a part in the time.
fn methods(reading: &Reading) -> Vec<Probe> {
    const METHODS: [(Operator, &str, &str); 12] = [
        (Operator::NestedLoop, "enable_nestloop", "disable_nestloop"),
        (Operator::HashJoin, "enable_hashjoin", "disable_hashjoin"),
        (Operator::MergeJoin, "enable_mergejoin", "disable_mergejoin"),
        (Operator::SeqScan, "enable_seqscan", "disable_seqscan"),
        (Operator::IndexScan, "enable_indexscan", "disable_indexscan"),
        (Operator::IndexOnlyScan, "enable_indexonlyscan", "disable_indexonlyscan"),
        (Operator::BitmapHeapScan, "enable_bitmapscan", "disable_bitmapscan"),
        (Operator::Sort, "enable_sort", "disable_sort"),
        (Operator::IncrementalSort, "enable_incremental_sort", "disable_incremental_sort"),
        (Operator::HashAggregate, "enable_hashagg", "disable_hashagg"),
        (Operator::Memoize, "enable_memoize", "disable_memoize"),
        (Operator::Materialize, "enable_material", "disable_material"),
    ];
    let steps = &reading.steps;
    let mut probes = Vec::new();
    for (method, setting, transform) in METHODS {
        let uses = steps.all().filter(|at| steps.is(*at, method) && has_alternative(reading, *at));
        let costliest = uses.map(|at| (steps.node(at), steps.share(at))).max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((node, share)) = costliest.filter(|(_, share)| *share > 0.2) {
            let what = if method == Operator::HashAggregate { "Hash Aggregate" } else { &node.node_type };
            let why = format!("The planner's choice of {what} may be wrong for these rows");
            probes.push(Probe::new(&[(setting, "off")], transform, &why, 0.1 + 0.1 * share));
        }
    }
    probes
}

/// A method that cannot be avoided is used all the same, at a huge cost that only turns compilation on.
fn has_alternative(reading: &Reading, at: usize) -> bool {
    let steps = &reading.steps;
    let leads_an_index = |access: &Access, term: &Term| {
        let mut leading = access.table.indexes.iter().filter_map(|index| index.keys.first());
        leading.any(|key| canonical(&key.expression) == canonical(&term.sql))
    };
    let is_ordered = |access: &Access| {
        reading.order(access).is_some_and(|order| leads_an_index(access, &order.keys[0].term))
    };
    if steps.is(at, Operator::Sort) {
        let can_hash = |up: usize| {
            steps.is(up, Operator::MergeJoin)
                || steps.operator(up).is_aggregate()
                || steps.is(up, Operator::Unique)
        };
        return steps.ancestors(at).any(can_hash) || reading.accesses.iter().any(is_ordered);
    }
    let is_searchable = |access: &Access| {
        let filtered = reading.filters(access).into_iter().filter_map(|filter| filter.term().cloned());
        let mut terms = filtered.chain(reading.joins(access).into_iter().flat_map(|join| join.equal));
        terms.any(|term| leads_an_index(access, &term)) || is_ordered(access)
    };
    let scans_here = |access: &&Access| access.scans.iter().any(|scan| std::ptr::eq(*scan, steps.node(at)));
    !steps.is(at, Operator::SeqScan) || reading.accesses.iter().filter(scans_here).any(is_searchable)
}

fn costs_and_limits(plan: &Plan, current: &Settings) -> Vec<Probe> {
    let number =
        |name: &str, default: f64| current.get(name).and_then(|text| text.parse().ok()).unwrap_or(default);
    let count = |wanted: &dyn Fn(&PlanNode) -> bool| plan.nodes().filter(|node| wanted(node)).count() as f64;
    let mut probes = Vec::new();
    if number("random_page_cost", 4.0) > 1.5 {
        let why = "Scattered pages are costed as on a spinning disk, which makes indexes look dear";
        probes.push(Probe::new(&[("random_page_cost", "1.1")], "lower_random_page_cost", why, 0.25));
    }
    let workers = number("max_parallel_workers_per_gather", 2.0);
    let is_parallel = count(&|node| node.workers.is_some()) > 0.0;
    let is_long = plan.execution_ms.is_none_or(|ms| ms > 100.0);
    if is_parallel {
        let why = "Starting workers and gathering their rows may cost more than they save";
        probes.push(Probe::new(
            &[("max_parallel_workers_per_gather", "0")],
            "disable_parallelism",
            why,
            0.15,
        ));
    }
    // Where there are none, somebody has decided so.
    if is_long && (1.0..4.0).contains(&workers) {
        let mut probe = Probe::new(
            &[("max_parallel_workers_per_gather", "4")],
            "more_workers",
            "More workers could share the scans",
            0.12,
        );
        probe.note =
            Some("Up to four workers run for each call, so fewer calls can run side by side.".to_owned());
        probes.push(probe);
    }
    if is_long && !is_parallel && workers > 0.0 {
        let cheap = [
            ("parallel_setup_cost", "100"),
            ("parallel_tuple_cost", "0.001"),
            ("min_parallel_table_scan_size", "1MB"),
        ];
        probes.push(Probe::new(
            &cheap,
            "cheaper_parallelism",
            "The planner may overrate the cost of a parallel plan",
            0.1,
        ));
    }
    let relations = count(&|node| node.operator().is_join()) + 1.0;
    if relations > number("join_collapse_limit", 8.0).min(number("from_collapse_limit", 8.0)) {
        let limit = relations.min(16.0).to_string();
        let limits = [("join_collapse_limit", limit.as_str()), ("from_collapse_limit", &limit)];
        probes.push(Probe::new(
            &limits,
            "raise_collapse_limits",
            "There are more tables than the planner will reorder",
            0.35,
        ));
    }
    if relations >= 3.0 {
        let why = "The written order of the joins may be better than the planner's";
        probes.push(Probe::new(&[("join_collapse_limit", "1")], "fix_join_order", why, 0.1));
    }
    if count(&|node| node.operator() == Operator::Append) > 0.0 {
        let both = [("enable_partitionwise_join", "on"), ("enable_partitionwise_aggregate", "on")];
        probes.push(Probe::new(
            &both,
            "partitionwise",
            "Each partition could be joined and grouped on its own",
            0.2,
        ));
    }
    probes
}

/// The leader with each other setting that helped, and each setting with the cure for what its own plan ran into.
fn pairs(evidence: &Evidence, trials: &[Trial], leader: Option<&Trial>) -> Vec<Draft> {
    const MAX_PAIRS: usize = 2;
    const MAX_FURTHER_METHODS: usize = 8;
    const MAX_METHODS_OFF: usize = 3;
    let is_recent = |trial: &&Trial| {
        trial.round + 1 == evidence.round && !trial.proposal.settings.is_empty() && rounds::is_sound(trial)
    };
    let is_other = |trial: &&Trial| leader.is_none_or(|leader| !std::ptr::eq(leader, *trial));
    let recent = || trials.iter().filter(is_recent).filter(is_other);
    let mut drafts = Vec::new();
    if let Some(leader) = leader {
        let is_like_leader = |trial: &&Trial| {
            (&trial.proposal.changes, &trial.proposal.query)
                == (&leader.proposal.changes, &leader.proposal.query)
        };
        let has_settings = !leader.proposal.settings.is_empty();
        for other in recent()
            .filter(is_like_leader)
            .filter(|trial| has_settings && trial.gain().is_some())
            .take(MAX_PAIRS)
        {
            let mut draft = rounds::extend(other, |_| true);
            draft.settings.extend(leader.proposal.settings.clone());
            draft.notes.extend(leader.proposal.notes.clone());
            leader
                .proposal
                .transforms
                .iter()
                .for_each(|transform| rounds::add_transform(&mut draft, transform));
            draft.reason = leader.proposal.reason.clone();
            other
                .proposal
                .reason
                .trim_end_matches('.')
                .split(". ")
                .for_each(|sentence| rounds::add_reason(&mut draft, sentence));
            draft.promise = 0.3;
            drafts.push(draft);
        }
    }
    let cures = recent().filter_map(|trial| {
        let plan = trial.plan.as_ref()?;
        let mut current = evidence.catalog.settings.clone();
        current.extend(trial.proposal.settings.clone());
        let is_near = trial
            .speedup
            .is_some_and(|speedup| speedup > 0.7 * leader.and_then(|leader| leader.speedup).unwrap_or(1.0));
        let newly_compiled = (plan.jit && !evidence.plan.jit).then(|| no_compiling(plan));
        Some(
            newly_compiled
                .or_else(|| memory::probe(plan, &current).filter(|_| is_near && plan.execution_ms.is_some()))?
                .draft(Some(trial)),
        )
    });
    drafts.extend(cures.take(1));
    // With one method off, the planner often turns to another that is as wrong.
    let may_go_on = |trial: &&Trial| {
        trial.status == TrialStatus::Measured
            && (1..MAX_METHODS_OFF).contains(&afs_sql::methods_turned_off(&trial.proposal.settings).count())
    };
    let mut parents = Vec::from_iter(recent().filter(may_go_on));
    parents.sort_by(|a, b| b.speedup.unwrap_or(0.0).total_cmp(&a.speedup.unwrap_or(0.0)));
    let further = parents.into_iter().flat_map(|trial| {
        let mut probes = trial
            .plan
            .iter()
            .flat_map(|plan| methods(&Reading::new(plan, &evidence.catalog)))
            .collect::<Vec<_>>();
        probes.retain(|probe| !trial.proposal.settings.contains_key(probe.settings[0].0));
        // Past a plan that is far behind, only what leaves one way to join has a fair chance.
        if trial.measurement.as_ref().is_some_and(|it| it.upper_bound) {
            let off = Vec::from_iter(afs_sql::methods_turned_off(&trial.proposal.settings));
            let is_join = |name: &str| name.ends_with("join") || name.ends_with("loop");
            probes.retain(|probe| matches!(off[..], [one] if is_join(one)) && is_join(probe.settings[0].0));
        }
        probes.sort_by(|a, b| b.promise.total_cmp(&a.promise));
        probes.into_iter().take(MAX_FURTHER_METHODS / 2).map(|probe| probe.draft(Some(trial)))
    });
    drafts.extend(further.take(MAX_FURTHER_METHODS));
    drafts
}
