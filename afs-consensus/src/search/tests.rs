//! The search on a simulated database, whose clock moves only when something is planned, built or run.

use afs_core::{Gain, Interval, Measurement};
use futures_util::FutureExt;
use rand::RngExt;

use super::*;

/// A plan's indexes, cost and true time. The planner takes the cheapest that it can.
type TruePlan = (Vec<usize>, f64, f64);

struct Simulation {
    /// Each statement takes 100 ms today, and has these plans besides.
    plans: Vec<Vec<TruePlan>>,
    /// The variants that are there to be found: each one's statement, and its plans.
    unfound: Vec<(usize, Vec<TruePlan>)>,
    /// Whether they are harmful on other values.
    variants_harm: bool,
    sizes: Vec<u64>,
    built: usize,
    /// The search's own looks see each plan this many times faster than it is.
    flattery: f64,
    objective: Objective,
    now_ms: f64,
    stops_at_ms: f64,
}

impl Simulation {
    fn new(sizes: &[u64], plans: Vec<Vec<TruePlan>>) -> Self {
        Self {
            plans,
            unfound: Vec::new(),
            variants_harm: false,
            sizes: sizes.to_vec(),
            built: 0,
            flattery: 1.0,
            objective: Objective::default(),
            now_ms: 0.0,
            stops_at_ms: f64::MAX,
        }
    }

    fn taken(&self, at: usize, sees: impl Fn(&usize) -> bool) -> TruePlan {
        let open = self.plans[at]
            .iter()
            .filter(|plan| plan.0.iter().all(|need| *need < self.built && sees(need)))
            .cloned();
        best(open.map(|plan| (-plan.1, plan))).unwrap_or((Vec::new(), 100.0, 100.0))
    }

    fn model(&self, storage_budget: Option<u64>, budget_ms: f64) -> Model {
        let today = KnownPlan { cost: 100.0, time: Time::Run(100.0, 1), ..KnownPlan::default() };
        let cases = vec![CasePlans { weight: 1.0, planning_ms: 0.0, plans: vec![today] }];
        let statements = vec![StatementPlans { calls: 1.0, cases, ..Default::default() }; self.plans.len()];
        let objective = self.objective;
        Model { objective, storage_budget, data_bytes: 1 << 30, budget_ms, statements, ..Model::default() }
    }

    fn run(&mut self, storage_budget: Option<u64>, budget_ms: f64) -> (Vec<usize>, Ending) {
        let mut model = self.model(storage_budget, budget_ms);
        let mut search = Search::new(&mut model, self);
        let ending = search.improve(budget_ms).now_or_never().unwrap().unwrap();
        // What the variants' own checks do is the pipeline's part.
        let has_variants = !search.variants_taken().now_or_never().unwrap().unwrap().is_empty();
        search.check(!has_variants, budget_ms).now_or_never().unwrap().unwrap();
        (Vec::from_iter(model.chosen), ending)
    }
}

#[async_trait]
impl Testbed for Simulation {
    fn now_ms(&self) -> f64 {
        self.now_ms
    }

    fn is_stopped(&self) -> bool {
        self.now_ms >= self.stops_at_ms
    }

    fn step(&self, _: String) {}

    async fn plan(&mut self, at: usize, visible: &[usize], _: &Set) -> Result<Vec<KnownPlan>> {
        let (needs, cost, _) = self.taken(at, |need| visible.contains(need));
        let shape = if needs.is_empty() && cost == 100.0 { 0 } else { cost.to_bits() };
        self.now_ms += 2.0;
        Ok(vec![KnownPlan { shape, outline: shape, needs, cost, ..KnownPlan::default() }])
    }

    async fn time(&mut self, at: usize, _: usize, hidden: &Set, limit_ms: f64, _: f64) -> Result<Time> {
        let (needs, _, ms) = self.taken(at, |need| !hidden.contains(need));
        let ms = if needs.is_empty() { ms } else { ms / self.flattery };
        self.now_ms += ms.min(limit_ms);
        Ok(if ms > limit_ms { Time::AtLeast(limit_ms) } else { Time::Run(ms, 1) })
    }

    async fn design(&mut self, _: Vec<Focus>, _: f64, _: f64) -> Result<()> {
        self.now_ms += 10.0;
        Ok(())
    }

    async fn build_next(&mut self, model: &mut Model, _: f64) -> Result<bool> {
        let Some(bytes) = self.sizes.get(model.candidates.len()) else { return Ok(false) };
        let effect = Effect { may_serve: true, table_share: 1.0, upkeep_ms: 0.0 };
        model.add(*bytes, (0..self.plans.len()).map(|at| (at, effect)));
        (self.built, self.now_ms) = (self.built + 1, self.now_ms + 100.0);
        Ok(true)
    }

    async fn build_safer_forms(&mut self, _: &mut Model, _: usize) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    async fn vary(&mut self, model: &mut Model, due: Vec<Variation>, _: f64) -> Result<Vec<(usize, Set)>> {
        let mut found = Vec::from_iter(due.iter().map(|it| (it.statement, model.chosen.clone())));
        for (of, plans) in std::mem::take(&mut self.unfound) {
            found.push((model.add_variant(of, model.statements[of].effects.clone()), model.chosen.clone()));
            self.plans.push(plans);
        }
        Ok(found)
    }

    async fn try_on_other_values(&mut self, model: &mut Model, variants: &[usize], _: f64) -> Result<()> {
        variants.iter().filter(|_| self.variants_harm).for_each(|at| model.statements[*at].retire());
        Ok(())
    }

    async fn guard(&mut self, at: usize, case: usize, hidden: [&Set; 2]) -> Result<Outcome> {
        self.measure(at, case, hidden, 0.0).await
    }

    async fn discard(&mut self, _: &[usize]) -> Result<()> {
        Ok(())
    }

    async fn measure(&mut self, at: usize, _: usize, hidden: [&Set; 2], _: f64) -> Result<Outcome> {
        let [before, after] = hidden.map(|hidden| self.taken(at, |need| !hidden.contains(need)));
        if before == after {
            return Ok(Outcome::SamePlan);
        }
        let mut measured = Measurement::default();
        (measured.before_ms, measured.after_ms, measured.speedup) = (before.2, after.2, before.2 / after.2);
        let interval = Interval { low: measured.speedup / 1.02, high: measured.speedup * 1.02 };
        (measured.gain, measured.interval) = (Gain::judge(before.2, after.2, Some(interval)), Some(interval));
        self.now_ms += 3.0 * (before.2 + after.2);
        Ok(Outcome::Measured(measured))
    }
}

/// Statements that a few of 40 indexes serve, and on which the planner is wrong by up to a half.
fn workload(statements: usize) -> Simulation {
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    let sizes: Vec<u64> = (0..40).map(|_| rng.random_range(1..20)).collect();
    let mut plan = |_| {
        let needs: Set = (0..rng.random_range(1..3)).map(|_| rng.random_range(0..40)).collect();
        let cost = rng.random_range(2.0..99.0);
        (Vec::from_iter(needs), cost, cost * rng.random_range(0.5..1.5))
    };
    Simulation::new(&sizes, (0..statements).map(|_| (0..5).map(&mut plan).collect()).collect())
}

#[test]
fn both_budgets_hold_and_nothing_is_slower() {
    for budget_ms in [15_000.0, 40_000.0, 300_000.0] {
        let mut simulation = workload(20);
        let (chosen, ending) = simulation.run(Some(100), budget_ms);
        let times: Vec<_> = (0..20).map(|at| simulation.taken(at, |need| chosen.contains(need)).2).collect();
        assert!(simulation.now_ms <= 1.1 * budget_ms, "{} of {budget_ms}", simulation.now_ms);
        assert!(chosen.iter().map(|at| simulation.sizes[*at]).sum::<u64>() <= 100);
        assert!(times.iter().all(|ms| *ms < 110.0) && times.iter().sum::<f64>() < 1600.0, "{times:?}");
        assert!(ending == Ending::Converged || budget_ms < 300_000.0);
    }
}

#[test]
fn harm_that_only_fresh_samples_show_is_repaired_or_loses_its_index() {
    let (gains, harmed) = (vec![(vec![0], 1.0, 1.0)], (vec![0], 50.0, 130.0));
    let cure = (vec![1], 40.0, 100.0);
    for (plans, expected) in [(vec![harmed.clone()], &[][..]), (vec![harmed, cure], &[0, 1])] {
        let mut simulation =
            Simulation { flattery: 1.3, ..Simulation::new(&[9, 9], vec![gains.clone(), plans]) };
        assert_eq!(simulation.run(None, 60_000.0).0, expected);
    }
}

#[test]
fn an_index_that_only_looked_faster_is_not_advised() {
    let plans = vec![vec![(vec![0], 1.0, 1.0)], vec![(vec![1], 50.0, 97.0)]];
    assert_eq!(Simulation { flattery: 2.0, ..Simulation::new(&[9, 9], plans) }.run(None, 60_000.0).0, [0]);
}

#[test]
fn a_stop_ends_the_search_with_a_checked_set() {
    let mut simulation = Simulation { stops_at_ms: 8000.0, ..workload(20) };
    let (chosen, ending) = simulation.run(None, 600_000.0);
    assert!(ending == Ending::Stopped && !chosen.is_empty() && simulation.now_ms < 40_000.0);
}

#[test]
fn by_total_time_a_gain_that_the_looks_hid_is_found_in_pairs() {
    let mut simulation = Simulation::new(&[1], vec![vec![(vec![0], 10.0, 30.0)]]);
    (simulation.flattery, simulation.objective) = (0.3, Objective::TotalTime);
    assert_eq!(simulation.run(None, 60_000.0).0, [0]);
}

#[test]
fn a_new_plan_that_is_surely_slower_is_harm_even_under_the_tenth() {
    for (ms, expected) in [(108.0, &[][..]), (103.0, &[0])] {
        let plans = vec![vec![(vec![0], 1.0, 1.0)], vec![(vec![0], 50.0, ms)]];
        assert_eq!(Simulation::new(&[9], plans).run(None, 60_000.0).0, expected);
    }
}

/// Two statements that each want an index, with room for one, and a variant of the first that does nearly as well with none.
fn with_a_free_variant() -> Simulation {
    let plans = vec![vec![(vec![0], 1.0, 2.0)], vec![(vec![1], 10.0, 10.0)]];
    Simulation { unfound: vec![(0, vec![(vec![], 3.0, 3.0)])], ..Simulation::new(&[9, 9], plans) }
}

#[test]
fn a_variant_frees_the_bytes_of_an_index_unless_it_harms_other_values() {
    assert_eq!(with_a_free_variant().run(Some(10), 60_000.0).0, [1]);
    assert_eq!(Simulation { variants_harm: true, ..with_a_free_variant() }.run(Some(10), 60_000.0).0, [0]);
}

#[test]
fn an_index_is_built_for_a_variant_unless_it_harms_the_statement_as_written() {
    for (as_written, expected) in [(vec![], &[0][..]), (vec![(vec![0], 50.0, 150.0)], &[])] {
        let unfound = vec![(0, vec![(vec![], 99.0, 100.0), (vec![0], 5.0, 5.0)])];
        let mut simulation = Simulation { unfound, ..Simulation::new(&[9], vec![as_written]) };
        assert_eq!(simulation.run(None, 60_000.0).0, expected);
    }
}

#[test]
fn an_earlier_runs_variant_is_taken_whatever_the_planner_thinks_of_it() {
    let mut database = Simulation::new(&[], vec![vec![]]);
    let mut model = database.model(None, 10_000.0);
    let variant = model.add_variant(0, Default::default());
    database.plans.push(vec![(vec![], 900.0, 5.0)]);
    let mut search = Search::new(&mut model, &mut database);
    search.resume(Set::new(), vec![(variant, Set::new())], 5_000.0).now_or_never().unwrap().unwrap();
    let taken = search.variants_taken().now_or_never().unwrap().unwrap();
    assert_eq!(Vec::from_iter(taken.iter().map(|(at, _)| *at)), [variant]);
}
