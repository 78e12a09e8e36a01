use std::sync::Arc;

use afs_core::{Contender, Interval, Kind, Result, Scorer, Scores, Verdict, Weights};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Curve, Decision, Policy, decide};

const CURVES: [Curve; 3] = [Curve::Interpolated, Curve::Tiered, Curve::Linear];

fn contender(id: &str, kind: Kind, gain: f64, mb: f64) -> Contender {
    let mut contender = Contender::default();
    contender.id = id.to_owned();
    contender.kinds = vec![kind];
    contender.before_ms = 2300.0;
    contender.after_ms = 23.0 * (100.0 - gain);
    contender.storage_mb = Some(mb);
    contender.verdict = Some(Verdict::Proven);
    contender
}

fn with(mut contender: Contender, change: impl FnOnce(&mut Contender)) -> Contender {
    change(&mut contender);
    contender
}

fn index(id: &str, gain: f64) -> Contender {
    contender(id, Kind::Index, gain, 5.0)
}

fn worked_example() -> [Contender; 3] {
    let heavy = |steps| move |c: &mut Contender| (c.steps, c.warnings) = (steps, vec!["hazard".to_owned()]);
    [
        contender("partial", Kind::PartialIndex, 82.6, 12.0),
        with(contender("view", Kind::MaterializedView, 93.5, 80.0), heavy(3)),
        with(contender("split", Kind::Partitioning, 61.5, 40.0), heavy(4)),
    ]
}

fn by_default(contenders: &[Contender]) -> Decision {
    decide(contenders, &Policy::default()).unwrap()
}

fn totals(scorer: impl Scorer + 'static) -> [String; 3] {
    let decision = decide(&worked_example(), &Policy::default().scorer(Arc::new(scorer))).unwrap();
    assert_eq!(decision.winner.as_deref(), Some("partial"));
    ["partial", "view", "split"].map(|id| format!("{:.2}", decision.all_scores[id].weighted_total))
}

fn set_aside(contender: Contender) -> String {
    let decision = by_default(std::slice::from_ref(&contender));
    assert_eq!(decision.winner, None);
    decision.all_scores[&contender.id].set_aside.clone().unwrap()
}

#[test]
fn the_worked_example_has_its_totals_under_each_scorer() {
    struct GivenParts;
    impl Scorer for GivenParts {
        fn score(&self, contender: &Contender) -> Result<Scores> {
            let [performance, storage, complexity, risk] = match contender.id.as_str() {
                "partial" => [95.0, 95.0, 85.0, 95.0],
                "view" => [100.0, 60.0, 50.0, 65.0],
                _ => [76.0, 75.0, 35.0, 65.0],
            };
            Ok(Scores { performance, storage, complexity, risk })
        }
    }
    assert_eq!(totals(Curve::Interpolated), ["94.38", "78.50", "69.01"]);
    assert_eq!(totals(Curve::Tiered), ["92.00", "76.50", "63.50"]);
    assert_eq!(totals(GivenParts), ["93.00", "78.50", "66.50"]);
    assert_eq!(Curve::Linear.score(&index("a", 80.0)).unwrap().performance.round(), 88.0);
}

#[test]
fn the_rationale_names_strengths_and_runners_up() {
    assert_eq!(
        by_default(&worked_example()).rationale,
        "partial (partial index) wins with 94.4 points: it saves 82.6% of the time (2.30 s to 400 ms).\n\
         Strengths: a large gain; little storage (12.0 MB); simple to run and to take back.\n\
         Runner-up: view (materialized view), 78.5 points, saves 93.5% and needs 68.0 MB more, is more to \
         look after, is riskier.\n\
         Runner-up: split (partitioning), 69.0 points, saves 61.5% and was set aside: partial is 2.21x \
         faster still.\n\
         Proposals that a rival clearly beats by 2x (10x if it is a heavy change) and by 0.5 ms were set aside \
         before ranking; give weights to rank them all."
    );
}

#[test]
fn small_gains_give_no_winner_and_no_claim_that_the_query_is_optimal() {
    let decision = by_default(&[index("a", 8.0), index("b", 5.0)]);
    assert_eq!(decision.winner, None);
    assert!(decision.rationale.contains("a (index): it gains under 10%"), "{}", decision.rationale);
    assert!(!decision.rationale.contains("optim"));
    assert_eq!(by_default(&[index("a", 10.0)]).winner.as_deref(), Some("a"));
}

#[test]
fn a_lone_survivor_wins_only_above_sixty() {
    let failed = with(Contender::default(), |c| (c.id, c.failure) = ("b".into(), Some("timed out".into())));
    let decision = by_default(&[index("a", 75.0), failed]);
    assert_eq!(decision.winner.as_deref(), Some("a"));
    assert!(decision.rationale.contains("b failed, so it was the only one"), "{}", decision.rationale);
    assert_eq!(set_aside(contender("a", Kind::Index, 12.0, 500.0)), "its score of 47.5 is not over 60");
}

#[test]
fn equal_gains_are_decided_by_cost() {
    let decision = by_default(&[
        contender("a", Kind::MaterializedView, 80.0, 70.0),
        contender("b", Kind::Index, 80.0, 15.0),
    ]);
    assert_eq!(decision.ranking, ["b", "a"]);
    assert!(decision.rationale.contains("saves the same 80.0% and needs 55.0 MB more"));
}

#[test]
fn uneven_gains_and_estimated_sizes_are_noted() {
    let uneven = with(index("a", 90.0), |c| c.suite_improvements = vec![90.0, 85.0, 40.0, 80.0]);
    assert!(by_default(&[uneven]).rationale.contains("varied from 40% to 90%"));
    let even = with(index("a", 90.0), |c| c.suite_improvements = vec![90.0, 85.0, 88.0]);
    assert!(by_default(&[even]).rationale.contains("a like gain on each variation"));
    let estimated = with(index("a", 90.0), |c| c.storage_estimated = true);
    assert!(by_default(&[estimated]).rationale.contains("size is estimated"));
    let unknown = with(index("a", 90.0), |c| c.storage_mb = None);
    assert_eq!(by_default(&[unknown]).all_scores["a"].scores.storage, 20.0);
}

#[test]
fn each_obstacle_is_named() {
    let good = || index("a", 90.0);
    assert_eq!(set_aside(index("a", -53.0)), "it is slower");
    let unsure = with(index("a", -200.0), |c| c.interval = Some(Interval { low: 0.05, high: 2.0 }));
    assert_eq!(set_aside(unsure), "it looks slower");
    assert_eq!(by_default(&[index("a", -53.0)]).all_scores["a"].scores.performance, 0.0);
    assert_eq!(set_aside(with(good(), |c| c.verdict = Some(Verdict::Different))), "it changes the answer");
    assert!(set_aside(with(good(), |c| c.verdict = Some(Verdict::Inconclusive))).contains("keep the answer"));
    assert!(set_aside(with(good(), |c| c.verdict = None)).contains("not checked"));
    assert!(set_aside(with(good(), |c| (c.before_ms, c.after_ms) = (0.2, 0.05))).contains("0.2 ms"));
    assert!(
        set_aside(with(good(), |c| c.interval = Some(Interval { low: 0.9, high: 20.0 }))).contains("noise")
    );
    assert!(set_aside(with(good(), |c| c.warnings = vec![String::new(); 12])).contains("risk score of 35"));
    let suite =
        |failures| with(good(), |c| (c.suite_improvements, c.suite_failures) = (vec![90.0], failures));
    assert!(set_aside(suite(3)).contains("suite"));
    assert!(by_default(&[suite(1)]).winner.is_some());
    assert_eq!(decide(&[good()], &Policy::default().storage_budget(1 << 20)).unwrap().winner, None);
}

#[test]
fn a_far_faster_index_beats_a_free_rewrite_unless_weights_are_given() {
    let rivals =
        [contender("index", Kind::Index, 99.0, 300.0), contender("rewrite", Kind::QueryRewrite, 67.0, 0.0)];
    assert_eq!(by_default(&rivals).winner.as_deref(), Some("index"));
    let weighted = decide(&rivals, &Policy::default().weights(Weights::default())).unwrap();
    assert_eq!(weighted.ranking, ["rewrite", "index"]);
}

#[test]
fn a_further_part_has_to_bring_a_gain_that_counts() {
    let whole = |gain| with(index("whole", gain), |c| (c.steps, c.extends) = (2, vec!["part".into()]));
    let padded = by_default(&[index("part", 30.0), whole(35.0)]);
    assert_eq!(padded.all_scores["whole"].set_aside.as_deref(), Some("it adds nothing to part"));
    assert_eq!(by_default(&[index("part", 30.0), whole(45.0)]).ranking, ["whole", "part"]);
}

#[test]
fn fewer_parts_win_unless_more_are_clearly_better_and_a_part_that_loses_puts_nothing_out() {
    let at =
        |id: &str, speedup: f64, steps: u32| with(index(id, 100.0 - 100.0 / speedup), |c| c.steps = steps);
    let speed_first = Policy::default().scorer(Arc::new(Curve::Linear));
    let winner = |all: &[Contender]| decide(all, &speed_first).unwrap().ranking.join(" ");
    assert_eq!(winner(&[at("three", 8.6, 3), at("one", 7.9, 1)]), "one");
    assert!(winner(&[at("three", 12.0, 3), at("one", 7.9, 1)]).contains("three"));
    let unsure = |c: &mut Contender| {
        (c.extends, c.interval) = (vec!["part".into()], Some(Interval { low: 1.5, high: 99.0 }))
    };
    assert!(winner(&[with(at("whole", 14.0, 2), unsure), at("part", 2.0, 1)]).contains("whole"));
}

#[test]
fn a_gain_on_one_value_loses_to_a_gain_on_all() {
    let at = |id: &str, gain: f64, others: f64| with(index(id, gain), |c| c.speedup_on_others = Some(others));
    assert_eq!(by_default(&[at("lucky", 85.0, 1.1), at("broad", 60.0, 2.4)]).ranking, ["broad"]);
    // Unless that is too small to make up for it.
    assert_eq!(by_default(&[at("rare", 99.0, 1.0), at("broad", 15.0, 1.2)]).ranking, ["rare"]);
}

#[test]
fn size_is_also_read_against_the_tables() {
    let large = with(contender("a", Kind::Index, 99.0, 300.0), |c| c.tables_mb = Some(4000.0));
    assert_eq!(Curve::Interpolated.score(&large).unwrap().storage, 100.0);
}

#[test]
fn ties_go_to_simplicity_then_size_then_proposer_then_id() {
    let speed_only = Policy::default().weights("performance=1".parse().unwrap());
    let tied = [
        contender("composite", Kind::CompositeIndex, 95.0, 1.0),
        contender("large", Kind::Index, 95.0, 9.0),
        with(index("late", 95.0), |c| c.precedence = 1),
        index("y", 95.0),
        index("x", 95.0),
    ];
    assert_eq!(decide(&tied, &speed_only).unwrap().ranking, ["x", "y", "late", "large", "composite"]);
}

#[test]
fn unusable_figures_are_refused() {
    assert!(decide(&[index("a", 50.0), index("a", 60.0)], &Policy::default()).is_err());
    assert!(decide(&[index("a", f64::NAN)], &Policy::default()).is_err());
    assert!(decide(&[index("a", 100.0)], &Policy::default()).is_err());
}

fn any_contender() -> impl Strategy<Value = Contender> {
    // Coarse steps, so that ties are common.
    let figures = (-8..20, 0..6, proptest::sample::select(Kind::ALL), 0..9u32, 0..14usize, any::<bool>());
    figures.prop_map(|(gain, size, kind, steps, warnings, rehearsed)| {
        with(contender("", kind, f64::from(gain) * 5.0, f64::from(size * size * 9)), |c| {
            (c.steps, c.warnings, c.undo_rehearsed) = (steps, vec![String::new(); warnings], rehearsed);
        })
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn scores_stay_in_range(contender in any_contender()) {
        for curve in CURVES {
            let s = curve.score(&contender).unwrap();
            for score in [s.performance, s.storage, s.complexity, s.risk] {
                prop_assert!((0.0..=100.0).contains(&score));
            }
        }
    }

    #[test]
    fn more_gain_never_scores_lower(contender in any_contender(), share in 0.001..1.0f64) {
        let faster = with(contender.clone(), |c| c.after_ms *= share);
        for curve in CURVES {
            let total = |c| Weights::default().total(&curve.score(c).unwrap());
            prop_assert!(total(&faster) >= total(&contender));
        }
    }

    #[test]
    fn order_changes_no_decision(
        (contenders, shuffled) in prop::collection::vec(any_contender(), 0..8).prop_flat_map(|mut all| {
            all.iter_mut().enumerate().for_each(|(n, contender)| contender.id = format!("p{n}"));
            (Just(all.clone()), Just(all).prop_shuffle())
        })
    ) {
        prop_assert_eq!(by_default(&contenders), by_default(&shuffled));
    }
}

#[test]
fn an_index_that_can_refuse_rows_gives_way_to_a_form_that_does_about_as_well() {
    let winner = |gain_of_hash| {
        let btree = with(index("btree", 99.0), |btree| btree.safer_forms = vec!["hash".to_owned()]);
        by_default(&[btree, contender("hash", Kind::Index, gain_of_hash, 30.0)]).winner.unwrap()
    };
    assert_eq!(winner(98.7), "hash");
    assert_eq!(winner(98.2), "btree");
}
