use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// A statement that takes 100 ms today, with plans given as needs, cost and time.
fn demand(calls: f64, plans: &[(&[usize], f64, f64)]) -> StatementOptions {
    let plan = |&(needs, cost, ms): &(&[usize], f64, f64)| PlanOption {
        needs: needs.to_vec(),
        cost,
        ms,
        harmful: ms > 110.0,
    };
    let plans = plans.iter().chain(&[(&[][..], 100.0, 100.0)]).map(plan).collect();
    StatementOptions { calls, cases: vec![(1.0, plans)], ..Default::default() }
}

fn chosen(
    objective: Objective,
    sizes: &[u64],
    budget: Option<u64>,
    statements: Vec<StatementOptions>,
) -> Vec<usize> {
    let selection = Selection::new(objective, sizes.to_vec(), budget, 1 << 30, statements);
    selection.choose(&BTreeSet::new(), Radius::Wide(1)).into_iter().collect()
}

#[test]
fn an_index_that_tempts_the_planner_is_left_out_or_repaired() {
    let gains = demand(1.0, &[(&[0], 1.0, 1.0)]);
    let harmed = demand(1.0, &[(&[0], 50.0, 130.0)]);
    assert_eq!(chosen(Objective::GeometricMean, &[9, 9], None, vec![gains.clone(), harmed]), [0; 0]);
    let repaired = demand(1.0, &[(&[0], 50.0, 130.0), (&[1], 40.0, 100.0)]);
    assert_eq!(chosen(Objective::GeometricMean, &[9, 9], None, vec![gains, repaired]), [0, 1]);
}

#[test]
fn the_objective_decides_between_a_frequent_statement_and_a_great_speedup() {
    let statements = vec![demand(1000.0, &[(&[0], 1.0, 50.0)]), demand(1.0, &[(&[1], 1.0, 1.0)])];
    assert_eq!(chosen(Objective::TotalTime, &[9, 9], Some(10), statements.clone()), [0]);
    assert_eq!(chosen(Objective::GeometricMean, &[9, 9], Some(10), statements), [1]);
}

#[test]
fn a_write_pays_only_where_the_workload_gains() {
    for (writes, expected) in [(10.0, &[0][..]), (1000.0, &[])] {
        let write = StatementOptions { upkeep: vec![(0, 5.0)], ..demand(writes, &[]) };
        let statements = vec![demand(10.0, &[(&[0], 1.0, 1.0)]), write];
        assert_eq!(chosen(Objective::TotalTime, &[9], None, statements), expected);
    }
}

#[test]
fn the_curve_starts_with_the_most_for_its_size() {
    let statements = vec![demand(1.0, &[(&[0], 1.0, 25.0)]), demand(1.0, &[(&[1], 1.0, 25.0)])];
    let curve = Selection::new(Objective::GeometricMean, vec![90, 9], None, 1 << 30, statements)
        .curve(&[0, 1].into());
    assert_eq!(
        curve.iter().map(|(change, speedup)| (*change, speedup.round())).collect::<Vec<_>>(),
        [(1, 2.0), (0, 4.0)]
    );
}

#[test]
fn the_choice_is_close_to_the_best_of_all_sets_in_any_order_of_plans() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    let mut best_found = 0;
    for _ in 0..30 {
        let sizes: Vec<u64> = (0..9).map(|_| rng.random_range(1..20)).collect();
        let mut statement = |_| {
            let needs: Vec<Vec<usize>> = (0..6)
                .map(|n| {
                    (0..=n % 3).map(|_| rng.random_range(0..9)).collect::<BTreeSet<_>>().into_iter().collect()
                })
                .collect();
            let plans: Vec<_> = needs
                .iter()
                .map(|needs| (&needs[..], rng.random_range(1.0..99.0), rng.random_range(1.0..118.0)))
                .collect();
            demand(1.0, &plans)
        };
        let mut statements: Vec<_> = (0..6).map(&mut statement).collect();
        let selection =
            Selection::new(Objective::GeometricMean, sizes.clone(), Some(35), 1 << 30, statements.clone());
        let sets = (0..512).map(|bits| (0..9).filter(|at| bits >> at & 1 == 1).collect::<BTreeSet<usize>>());
        let fits = |set: &BTreeSet<usize>| set.iter().map(|at| sizes[*at]).sum::<u64>() <= 35;
        let best = sets.filter(fits).map(|set| selection.score(&set)).fold(f64::MIN, f64::max);
        let set = selection.choose(&BTreeSet::new(), Radius::Wide(1));
        assert!(fits(&set) && selection.score(&set) >= selection.score(&BTreeSet::new()));
        best_found += usize::from(selection.score(&set) > best - 1e-6);
        statements.iter_mut().for_each(|demand| demand.cases[0].1.reverse());
        assert!(chosen(Objective::GeometricMean, &sizes, Some(35), statements).iter().eq(&set));
    }
    assert!(best_found >= 25, "{best_found}");
}

#[test]
fn a_repair_ends_the_harm_and_leaves_the_rest_alone() {
    let statements = vec![
        demand(1.0, &[(&[0], 1.0, 1.0)]),
        demand(1.0, &[(&[0], 50.0, 130.0), (&[1], 40.0, 100.0)]),
        demand(1.0, &[(&[2], 50.0, 50.0), (&[3], 40.0, 40.0)]),
    ];
    let selection = Selection::new(Objective::GeometricMean, vec![9; 4], None, 1 << 30, statements);
    let start = BTreeSet::from([0, 2]);
    assert_eq!(selection.choose(&start, Radius::Least), BTreeSet::from([0, 1, 2]));
    assert_eq!(selection.choose(&start, Radius::Wide(1)), BTreeSet::from([0, 1, 3]));
}
