//! The four stages over one parsed input.

use std::collections::{BTreeMap, HashSet};

use afs_core::{Engine, Error, FORMAT_VERSION, Result};
use rayon::prelude::*;

use crate::advice;
use crate::change::{Change, ProposedChange};
use crate::cost::{self, CostAnalysis, Costs};
use crate::detect::{self, DetectedPattern, Detection};
use crate::input::Input;
use crate::number::duration;
use crate::options::Options;
use crate::report::{RecommendationResult, Skipped, SkippedKind};
use crate::schema::Tables;
use crate::tradeoff::{self, PrioritizedRecommendation};
use crate::workload::Statements;
use crate::workload::{NEVER_RUN, NO_TABLE};
use crate::{strategy, types};

const ASSUMED_A_DAY: &str =
    "No snapshot_duration_hours was given, so the counts are taken to cover 24 hours.";
/// Counts from a snapshot shorter than this say little about a day.
const SHORT_SNAPSHOT_HOURS: f64 = 1.0;
/// Less than a few milliseconds cannot be scaled at all.
const SHORTEST_SNAPSHOT_HOURS: f64 = 1e-6;

/// A schema and its workload, parsed and ready for any stage.
pub struct Advisor<'a> {
    pub(crate) tables: Tables<'a>,
    pub(crate) statements: Statements<'a>,
    pub(crate) options: Options,
    pub(crate) hours: f64,
    /// Whether any statement has a plan. Those that have none then gain nothing by guesswork.
    pub(crate) has_plans: bool,
    pub(crate) lacks_lz4: bool,
    pub(crate) drafted: crate::proposal::Drafted,
    skipped: Vec<Skipped>,
    notes: Vec<String>,
    assumes_a_day: bool,
}

impl<'a> Advisor<'a> {
    /// Parses the workload against the schema. What cannot be analysed is listed in each stage's result;
    /// only an input that contradicts itself is an error.
    pub fn new(input: &'a Input, options: &Options) -> Result<Self> {
        options.check()?;
        let hours = input.snapshot_duration_hours.unwrap_or(24.0);
        if !(SHORTEST_SNAPSHOT_HOURS..f64::INFINITY).contains(&hours) {
            return Err(Error::input(format!(
                "snapshot_duration_hours: {hours} hours is too little data to scale to a day"
            ))
            .with_hint("give the length of the snapshot, or leave the field out for 24 hours"));
        }
        let queries = &input.workload.queries;
        if let Some(at) =
            queries.iter().position(|query| !(0.0..f64::INFINITY).contains(&query.avg_elapsed_time_ms))
        {
            return Err(Error::input(format!(
                "workload.queries[{at}].avg_elapsed_time_ms: expected a time of 0 or more"
            )));
        }
        let columns = input.schema.tables.iter().flat_map(|table| &table.columns);
        let engine = match input.engine {
            Some(engine @ (Engine::Oracle | Engine::PostgreSql)) => engine,
            Some(other) => {
                return Err(Error::unsupported(&format!("schema recommendations for {}", other.name())));
            }
            None if types::are_postgresql(columns.map(|column| column.data_type.as_str())) => {
                Engine::PostgreSql
            }
            None => Engine::Oracle,
        };

        let mut skipped = Vec::new();
        if queries.is_empty() {
            skipped.push(Skipped::new(
                SkippedKind::Workload,
                "workload",
                "too little data: the workload is empty",
            ));
        }
        let tables = Tables::new(input, engine, &mut skipped)?;
        let statements = Statements::read(queries, hours, &tables, &mut skipped);
        let mut notes = input.collection_notes.clone();
        let assumes_a_day = input.snapshot_duration_hours.is_none();
        notes.extend(assumes_a_day.then(|| ASSUMED_A_DAY.to_owned()));
        if hours < SHORT_SNAPSHOT_HOURS {
            notes.push(format!(
                "The counts cover only {}: too little data for their scaling to a day to be trusted.",
                duration(hours * 3_600_000.0)
            ));
        }
        let has_plans = statements.list.iter().any(|statement| statement.plan.is_some());
        // On another database the same names are another change.
        let mut options = options.clone();
        options
            .experience
            .iter_mut()
            .filter(|it| it.database != input.database)
            .for_each(|it| it.change_id.clear());
        Ok(Self {
            tables,
            statements,
            options,
            hours,
            has_plans,
            lacks_lz4: input.lacks_lz4,
            drafted: Default::default(),
            skipped,
            notes,
            assumes_a_day,
        })
    }

    /// All four stages.
    pub fn recommend(&self) -> RecommendationResult {
        let patterns = detect::all(self);
        let costs = self.calculate_costs(&patterns);
        let ranked = tradeoff::analyze(self, &patterns, costs.cost_analyses.into_values());
        self.build_recommendations(&patterns, ranked)
    }

    /// The first stage: runs the detectors.
    pub fn detect_patterns(&self) -> Detection {
        let patterns = detect::all(self);
        let mut analysis_summary = BTreeMap::new();
        for pattern in &patterns {
            *analysis_summary.entry(pattern.pattern_type).or_default() += 1;
        }
        Detection {
            format_version: FORMAT_VERSION,
            patterns,
            detection_timestamp: jiff::Timestamp::now(),
            analysis_summary,
            skipped: self.skipped.clone(),
            notes: self.notes.clone(),
        }
    }

    /// The second stage: proposes each pattern's changes, and estimates what each costs and saves.
    pub fn calculate_costs(&self, patterns: &[DetectedPattern]) -> Costs {
        let analyse = |pattern: &DetectedPattern| {
            let changes = strategy::changes(self, pattern)?.into_iter();
            Ok(changes
                .map(|change| cost::analyse(self, &change, change.describe(&pattern.pattern_id, self)))
                .collect())
        };
        let outcomes: Vec<Result<Vec<_>, String>> = patterns.par_iter().map(analyse).collect();
        let mut costs = Costs {
            format_version: FORMAT_VERSION,
            cost_analyses: BTreeMap::new(),
            skipped: Vec::new(),
            notes: self.notes.clone(),
        };
        // Several patterns can lead to one statement's rewrite or view.
        let mut seen = HashSet::new();
        let mut is_new =
            |it: &ProposedChange| it.query_id.is_none() || seen.insert((it.change_type, it.query_id.clone()));
        for (pattern, outcome) in patterns.iter().zip(outcomes) {
            match outcome {
                Ok(analyses) => costs.cost_analyses.extend(
                    analyses
                        .into_iter()
                        .filter(|cost: &CostAnalysis| is_new(&cost.change))
                        .map(|cost| (cost.change_id.clone(), cost)),
                ),
                Err(reason) => {
                    costs.skipped.push(Skipped::new(SkippedKind::Pattern, &pattern.pattern_id, reason))
                }
            }
        }
        costs
    }

    /// The second stage for one change of the caller's own.
    pub fn estimate_change(&self, change: &ProposedChange) -> Result<CostAnalysis> {
        let resolved = Change::resolve(change, self).map_err(Error::input)?;
        Ok(self.with_hours(cost::analyse(self, &resolved, change.clone())))
    }

    /// The third stage: weighs, checks and ranks the changes. Accepted ones come first, and none is dropped.
    pub fn analyze_tradeoffs(
        &self,
        patterns: &[DetectedPattern],
        costs: impl IntoIterator<Item = CostAnalysis>,
    ) -> Result<Vec<PrioritizedRecommendation>> {
        let costs: Vec<_> = costs.into_iter().collect();
        let known: HashSet<_> = patterns.iter().map(|pattern| &pattern.pattern_id).collect();
        if let Some(change) =
            costs.iter().map(|cost| &cost.change).find(|change| !known.contains(&change.pattern_id))
        {
            return Err(Error::input(format!(
                "{} is for {}, which is not among the patterns",
                change.change_id, change.pattern_id
            )));
        }
        Ok(tradeoff::analyze(self, patterns, costs))
    }

    /// The last stage: writes each change's SQL, steps and tests, and sums the analysis up.
    pub fn build_recommendations(
        &self,
        patterns: &[DetectedPattern],
        ranked: Vec<PrioritizedRecommendation>,
    ) -> RecommendationResult {
        let mut rejected: Vec<_> = ranked.into_par_iter().map(|it| advice::write(self, it)).collect();
        let recommendations = rejected.extract_if(.., |it| it.accepted).collect();
        let mut result = RecommendationResult {
            format_version: FORMAT_VERSION,
            command: "recommend".to_owned(),
            engine: self.tables.engine,
            summary: String::new(),
            patterns: patterns.to_vec(),
            patterns_detected: patterns.len(),
            recommendations_accepted: 0,
            total_estimated_benefit_ms_per_day: 0.0,
            run: None,
            recommendations,
            rejected,
            queries_analyzed: self.statements.list.len(),
            skipped: self.skipped.clone(),
            inconclusive: Vec::new(),
            notes: self.notes.clone(),
            llm_analysis: None,
            model_use: Vec::new(),
        };
        result.sum_up();
        if result.recommendations.is_empty() {
            result.inconclusive.extend(self.open_question());
        }
        result
    }

    /// For the stages whose result has no notes of its own.
    pub(crate) fn with_hours(&self, mut cost: CostAnalysis) -> CostAnalysis {
        if self.assumes_a_day && !cost.assumptions.iter().any(|it| it == ASSUMED_A_DAY) {
            cost.assumptions.push(ASSUMED_A_DAY.to_owned());
        }
        cost
    }

    fn open_question(&self) -> Option<String> {
        let is_missed = |skipped: &&Skipped| {
            skipped.kind == SkippedKind::Query && ![NEVER_RUN, NO_TABLE].contains(&skipped.reason.as_str())
        };
        match self.skipped.iter().filter(is_missed).count() {
            _ if self.statements.list.is_empty() => Some("No statement was analysed.".to_owned()),
            0 => None,
            missed => Some(format!("{missed} of the statements were skipped, and might have had advice.")),
        }
    }
}
