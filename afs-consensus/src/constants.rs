//! Every constant that steers the search for a workload's indexes and variants. None of them decides what is faster or slower.
//!
//! Scores are in natural logarithms of one statement's speedup: 0.1 is one statement made 10% faster.

// What a set is charged, against what it gains.

/// What an index has to earn, however small it is.
pub(crate) const CHARGE_FOR_EACH: f64 = 0.05;
/// By total time, it has to save this share of the mean statement's time, or this share of all if that is less.
pub(crate) const CHARGE_BY_TOTAL_TIME: (f64, f64) = (0.7, 0.025);
/// By total time, a statement's own speedup counts for this many charges besides, so that one of thirty times pays for an index;
/// and for less where the statement has under this share of the time.
pub(crate) const CREDIT_FOR_OWN_GAIN: (f64, f64) = (0.29, 0.002);
/// By total time, a plan counts as this much slower for each index that it needs. The little that a frequent statement
/// gains from one more adds up to a share of the total, and is still no reason to keep an index.
pub(crate) const CHARGE_IN_A_PLAN: f64 = 1.15;
/// What indexes as large as all the tables have to earn, for each statement.
pub(crate) const CHARGE_FOR_SIZE: f64 = 0.02;
/// The same where no budget says how much room there is.
pub(crate) const CHARGE_WITHOUT_BUDGET: f64 = 0.25;
/// More than any gain.
pub(crate) const CHARGE_FOR_HARM: f64 = 1000.0;
/// For each new index in a nearby choice, since it brings plans that nobody has timed.
pub(crate) const CHARGE_FOR_STRAYING: f64 = 0.04;
/// For each difference in a repair, since it has to be measured again.
pub(crate) const CHARGE_FOR_ANY_DIFFERENCE: f64 = 0.3;
/// An application's call takes about this much longer than one that is repeated at once beside the server, so by the
/// geometric mean the last tenths of a millisecond are not worth what another statement gains.
pub(crate) const CALL_MS: f64 = 0.7;
/// A smaller rise in the score is noise: this much, and a tenth of it for each statement.
pub(crate) const LEAST_PROGRESS: f64 = 0.02;

// Variants.

/// A variant is a change to the application, so it counts as this many times slower and this many milliseconds more.
const CHARGE_FOR_A_VARIANT: (f64, f64) = (1.12, 0.2);
/// How much a statement's time as it is written counts beside its best variant's, by the geometric mean and by total
/// time. Some users make only the setup, above all where the statements were recorded from a framework.
pub(crate) const AS_WRITTEN: [f64; 2] = [0.1, 0.5];
/// A statement keeps this many variants, since each is planned under every set.
pub(crate) const MAX_VARIANTS: usize = 3;
/// A route that its statement does not take gets this share of the attention.
pub(crate) const RUNNER_UP: f64 = 0.4;
/// A statement that is quicker, or has under this share of the mean weight, is not worth a change to the application.
pub(crate) const WORTH_A_VARIANT: (f64, f64) = (1.0, 0.05);
/// A variant that is this many times ahead shapes the choice, and so is tried on other values while the search goes on.
pub(crate) const RELIED_ON: f64 = 2.0;
/// A variant's checks take about this many of its runs, and this many milliseconds besides.
pub(crate) const VETTING_RUNS: (f64, f64) = (20.0, 500.0);
/// A statement whose variant is far ahead is run as it is written only under the best set; and only in the last check,
/// if that takes this share of the budget.
pub(crate) const DEFERRED_SHARE: f64 = 0.01;
/// A variant's new plan is run where it would be the fastest route at this share of its estimate.
pub(crate) const VARIANT_SURPRISE: f64 = 0.75;

pub(crate) fn charged_as_variant(ms: f64) -> f64 {
    ms * CHARGE_FOR_A_VARIANT.0 + CHARGE_FOR_A_VARIANT.1
}

// Simulated annealing.

pub(crate) const MOVES_FOR_EACH_PLAN: usize = 10;
pub(crate) const MAX_MOVES: usize = 12_000;
/// A plan is not worth a move where this many others are both faster and no larger.
pub(crate) const RIVALS: usize = 4;
/// The first and the last temperature.
pub(crate) const HOT: f64 = 0.15;
pub(crate) const COLD: f64 = 0.004;

// What a plan counts as.

/// A plan this much slower is avoided. It is under the tenth that counts, since the next measurement will differ.
pub(crate) const TOLERANCE: f64 = 1.06;
/// A write's time holds its indexes' upkeep, which is weighed against the gains. Past this, it is the plan's doing.
pub(crate) const WRITE_TOLERANCE: f64 = 2.0;
/// One look at a plan is this far off too often, so that among many statements some would always seem harmed.
pub(crate) const DOUBT: f64 = 0.12;
/// A plan that seems harmful is looked at this often, unless it is this many times slower than today's.
pub(crate) const SECOND_OPINIONS: (u32, f64) = (3, 1.5);
/// The looks that a time from alternating pairs counts for.
pub(crate) const CERTAIN: u32 = 20;
/// A plan has to save this share of the time, so that noise buys no index.
pub(crate) const LEAST_GAIN: f64 = 0.08;
/// A new plan that keeps over this share of the time may yet prove slower, and counts as this much worse.
pub(crate) const RISKY_PLAN: (f64, f64) = (0.75, 1.1);
/// A plan that was cut off counts as this many times its limit.
pub(crate) const PAST_THE_LIMIT: f64 = 1.3;
/// In estimating a plan from the most alike one, each index that they do not share is this far in log cost.
pub(crate) const DISTANCE_OF_AN_INDEX: f64 = 0.1;
/// The planner's cost units in a millisecond, where no plan has been timed.
pub(crate) const COST_PER_MS: f64 = 100.0;
/// A scan that runs once is a small part of a plan up to this share of its cost.
pub(crate) const SMALL_PART: f64 = 0.12;
/// From this time on, a plan is expected to take as long as one that differs from it only in small parts.
pub(crate) const ALIKE_FROM_MS: f64 = 200.0;
/// A call this quick has little to gain, and loses little by a risky plan.
pub(crate) const QUICK_MS: f64 = 1.0;
/// Planning is timed only once, so at least this share of a call is taken to be running.
pub(crate) const LEAST_RUNNING: f64 = 0.05;
/// Under this, nothing that counts can be gained.
pub(crate) const TOO_QUICK_MS: f64 = 0.3;
/// A plan that has not been run counts at this share of its estimate, so that a choice tries it out.
pub(crate) const OPTIMISM: f64 = 0.97;
/// A plan that is wholly new counts as this much faster still.
pub(crate) const OPTIMISM_FOR_NEW: f64 = 0.25;
/// An untried index makes a plan new by its table's share of the rows, to this power.
pub(crate) const NOVELTY_POWER: f64 = 0.3;
/// In place of `OPTIMISM` where there is little time to try anything out.
pub(crate) const PESSIMISM: f64 = 1.15;
/// A measured upkeep under the estimate may be noise, so it is believed down to this share.
pub(crate) const LEAST_UPKEEP: f64 = 0.5;

// Exploring plans.

/// How many candidates besides the chosen a statement is shown at once.
pub(crate) const SHOWN: usize = 30;
/// How many of them are then taken away, one at a time.
pub(crate) const DESCENT: usize = 10;
/// A plan may well be this much faster than its estimate; and this much more if it is wholly new.
pub(crate) const SURPRISE: [f64; 2] = [0.1, 0.7];
/// What filling the whole storage budget costs a plan's promise, for the root of each statement.
pub(crate) const PRICE_OF_BUDGET: f64 = 0.5;
/// What any run costs besides its own time.
pub(crate) const OVERHEAD_MS: f64 = 15.0;
/// A statement with under this share of the mean weight is visited less often.
pub(crate) const LIGHT: f64 = 0.1;
/// A new plan is cut off at this many times the one that it would replace.
pub(crate) const PATIENCE: f64 = 2.0;
/// A cure for a statement that is cut off takes under this share of its limit, or under this many milliseconds.
pub(crate) const CURE: (f64, f64) = (0.25, 2000.0);
/// A plan is run for such a statement only if it costs under this share of each that failed.
pub(crate) const CURE_COST: f64 = 0.5;
/// Costs within this share of each other tell nothing.
pub(crate) const LIKE_COST: f64 = 0.9;
/// A plan is expensive where one run takes this share of the time budget.
pub(crate) const EXPENSIVE_SHARE: f64 = 0.002;
/// An unserved statement with this share of the mean weight is measured in pairs, with this many candidates.
pub(crate) const RECONSIDERED: (f64, usize) = (0.7, 3);

// Building candidates.

/// The fork holds candidates up to the size of the tables, or up to this.
pub(crate) const ROOM_BYTES: u64 = 2 << 30;
/// Hiding takes a lock for each index, and the server has room for some thousands.
pub(crate) const MAX_ON_FORK: usize = 600;
pub(crate) const MAX_BUILT_AT_ONCE: usize = 200;
/// How many are built for a call that is harmed.
pub(crate) const CURES: usize = 3;
/// Candidates are designed for this many statements at a time, the weightiest.
pub(crate) const MAX_DESIGNED_FOR: usize = 400;
/// Every other round designs on each statement's fastest plan, where that is this far ahead of its chosen one.
pub(crate) const WELL_AHEAD: f64 = 1.5;
/// A build gets half of the search's time, and at least this.
pub(crate) const LEAST_BUILD_MS: f64 = 5000.0;

// Sharing out the time. Pairs are the shares of the search's time for the first round and for each later one.

pub(crate) const VARYING: [f64; 2] = [0.14, 0.10];
pub(crate) const BUILDING: [f64; 2] = [0.15, 0.04];
pub(crate) const PLANNING: [f64; 2] = [0.08, 0.035];
pub(crate) const TIMING: [f64; 2] = [0.10, 0.045];
pub(crate) const CHOOSING: [f64; 2] = [0.12, 0.08];
/// In this last share nothing more is built, since it could not be tried.
pub(crate) const CLOSING: f64 = 0.2;
/// The search ends after this many rounds with no progress, or twice as many while there are new candidates.
pub(crate) const IDLE_ROUNDS: u32 = 4;
/// How often a round chooses again, and how many of those choices are optimistic.
pub(crate) const CHOICES: (usize, usize) = (5, 2);
/// The first set may take this share of the budget past the search's end, so that there is something to show.
pub(crate) const GRACE: f64 = 0.05;
/// The last check is given between these shares of the budget.
pub(crate) const CHECKING: (f64, f64) = (1.0 / 16.0, 0.5);
/// The variants' checks get at most this share of the time that is left when the search begins.
pub(crate) const VETTING: f64 = 0.3;
/// About how often the last check runs a call whose plan has changed, on each side, repairs included.
pub(crate) const CHECKING_RUNS: f64 = 4.0;
/// A slower control is run less often than that.
pub(crate) const SLOW_MS: f64 = 1000.0;
/// A statement whose one run takes this share of the budget is checked only under a set that the quicker have passed.
pub(crate) const COSTLY_CHECK: f64 = 0.0004;
/// The first pass of the last check takes this share of its time. The rest is for what a repair changes.
pub(crate) const FIRST_PASS: f64 = 0.6;
/// A call that looks a little slower is measured again for this share of the budget, and at most this long; even past the
/// check's end, until this share of the budget is spent.
pub(crate) const RETEST: (f64, f64, f64) = (0.004, 1500.0, 0.85);
/// A statement's second index has to give this share of its gain, or else this many milliseconds a call.
pub(crate) const SECOND_INDEX: (f64, f64) = (0.25, 0.5);
/// After this many repairs, whatever still harms a statement is only dropped.
pub(crate) const REPAIRS: usize = 4;
/// A repair that leaves under this share of the speedup has taken out an index that many share, and others may stand in for it.
pub(crate) const COSTLY_REPAIR: f64 = 0.9;
/// A repair gets at least this share of the budget.
pub(crate) const LEAST_REPAIR: f64 = 0.02;
