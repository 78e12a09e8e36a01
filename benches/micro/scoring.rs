//! Picking a winner among proposals, and a set of changes for a workload of so many statements.

use std::collections::BTreeSet;

use afs_consensus::selection::{PlanOption, Radius, Selection, StatementOptions};
use afs_consensus::{Policy, decide};
use afs_core::{Contender, Interval, Kind, Objective, Verdict};
use criterion::Criterion;
use rand::RngExt;

use crate::{at_two_sizes, seeded};

const KINDS: [Kind; 5] =
    [Kind::Index, Kind::CompositeIndex, Kind::QueryRewrite, Kind::Settings, Kind::MaterializedView];
const CHANGES_PER_STATEMENT: usize = 3;
const PLANS_PER_STATEMENT: usize = 8;
/// A statement is served by changes on a few tables, which it shares with other statements.
const NEARBY_CHANGES: usize = 15;

pub(crate) fn run(criterion: &mut Criterion) {
    let policy = Policy::default();
    at_two_sizes(criterion, "scoring/decide", 20, contenders, |all| decide(all, &policy).unwrap());
    at_two_sizes(criterion, "scoring/choose_set", 20, workload, |workload| {
        workload.choose(&BTreeSet::new(), Radius::Wide(1))
    });
}

/// From a little slower to fifty times as fast. Some fail, change the answer, or build on another.
fn contenders(count: usize) -> Vec<Contender> {
    let mut rng = seeded();
    let contender = |number: usize| {
        let speedup = rng.random_range(-0.2_f64..4.0).exp();
        let mut contender = Contender::default();
        contender.id = format!("p{number}");
        contender.kinds = vec![KINDS[number % KINDS.len()]];
        contender.before_ms = 850.0;
        contender.after_ms = 850.0 / speedup;
        let interval = contender.interval.insert(Interval::default());
        (interval.low, interval.high) = (speedup / 1.1, speedup * 1.1);
        contender.verdict = Some(if number % 11 == 10 { Verdict::Different } else { Verdict::Proven });
        contender.failure = (number % 13 == 12).then(|| "it ran out of time".to_owned());
        contender.extends = if number % 4 == 3 { vec![format!("p{}", number - 1)] } else { Vec::new() };
        contender.storage_mb = Some(rng.random_range(0.0_f64..200.0));
        contender.tables_mb = Some(2000.0);
        contender.suite_improvements = vec![contender.improvement_pct(); 4];
        contender.undo_rehearsed = true;
        contender.validated = true;
        contender
    };
    (0..count).map(contender).collect()
}

/// The budget has room for a fifth of the changes, and the planner misjudges some plans.
fn workload(statements: usize) -> Selection {
    let mut rng = seeded();
    let changes = statements * CHANGES_PER_STATEMENT;
    let sizes: Vec<u64> = (0..changes).map(|_| rng.random_range(1_u64..100) << 20).collect();
    let total: u64 = sizes.iter().sum();
    let statement = |statement: usize| {
        let mut plans = vec![PlanOption { needs: Vec::new(), cost: 100.0, ms: 100.0, harmful: false }];
        for plan in 0..PLANS_PER_STATEMENT {
            let needs: BTreeSet<usize> = (0..=plan % 3)
                .map(|_| (statement * CHANGES_PER_STATEMENT + rng.random_range(0..NEARBY_CHANGES)) % changes)
                .collect();
            let cost = rng.random_range(2.0_f64..95.0);
            let ms = cost * rng.random_range(0.5_f64..1.5);
            plans.push(PlanOption { needs: needs.into_iter().collect(), cost, ms, harmful: ms > 110.0 });
        }
        StatementOptions {
            calls: rng.random_range(1.0_f64..1000.0),
            cases: vec![(1.0, plans)],
            ..Default::default()
        }
    };
    let statements: Vec<StatementOptions> = (0..statements).map(statement).collect();
    Selection::new(Objective::GeometricMean, sizes, Some(total / 5), total * 2, statements)
}
