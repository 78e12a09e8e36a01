//! What keeps a proposal from winning, whatever its rank would be.

use afs_core::{Contender, Gain, Interval, Scores, Verdict, units};

const LEAST_RISK_SCORE: f64 = 40.0;
const TOTAL_TO_EXCEED: f64 = 60.0;

/// Why a proposal cannot win on its own merits.
pub(crate) fn obstacle(
    contender: &Contender,
    scores: &Scores,
    total: f64,
    storage_budget_mb: Option<f64>,
) -> Option<String> {
    let suite_ran = contender.suite_improvements.len();
    let over_budget = storage_budget_mb.filter(|budget| contender.storage_mb.is_none_or(|mb| mb > *budget));
    Some(if let Some(failure) = &contender.failure {
        failure.clone()
    } else if contender.verdict == Some(Verdict::Different) {
        "it changes the answer".to_owned()
    } else if let Some(shortfall) = gain_shortfall(contender) {
        shortfall
    } else if contender.suite_failures as usize > suite_ran {
        "most of the suite's queries failed with it".to_owned()
    } else if let Some(budget) = over_budget {
        format!("it is not within the storage budget of {}", units::size(budget * units::MB))
    } else if scores.risk < LEAST_RISK_SCORE {
        format!("its risk score of {:.0} is under {LEAST_RISK_SCORE}", scores.risk)
    } else if total <= TOTAL_TO_EXCEED {
        format!("its score of {total:.1} is not over {TOTAL_TO_EXCEED}")
    } else if contender.verdict == Some(Verdict::Inconclusive) {
        "it could not be shown to keep the answer".to_owned()
    } else if contender.screened_only {
        "it was only screened".to_owned()
    } else if contender.verdict.is_none() {
        "its answer was not checked".to_owned()
    } else {
        return None;
    })
}

fn gain_shortfall(contender: &Contender) -> Option<String> {
    let (before_ms, after_ms) = (contender.before_ms, contender.after_ms);
    // Screening may leave the interval wide, and the words have to agree with the times all the same.
    Some(
        match (Gain::judge(before_ms, after_ms, Some(speedup(contender))), Gain::between(before_ms, after_ms))
        {
            (Gain::Faster, _) => return None,
            (Gain::Slower, _) => "it is slower".to_owned(),
            (_, Gain::Slower) => "it looks slower".to_owned(),
            (_, Gain::Faster) => "its gain cannot be told from noise".to_owned(),
            _ if after_ms >= before_ms => "it gains nothing".to_owned(),
            _ if contender.improvement_pct() < Gain::MIN_PERCENT => {
                format!("it gains under {}%", Gain::MIN_PERCENT)
            }
            _ => format!("it saves under {} ms", Gain::MIN_MS),
        },
    )
}

fn speedup(contender: &Contender) -> Interval {
    let exact = contender.before_ms / contender.after_ms;
    contender.interval.unwrap_or(Interval { low: exact, high: exact })
}

/// Whether `rival` is so much faster than `contender` that no saving of space or effort makes up for it.
///
/// The performance score is flat past 10x, so without this a 3x rewrite would outscore a 1000x index.
pub(crate) fn outpaces(rival: &Contender, contender: &Contender) -> bool {
    let factor = if rival.kinds.iter().any(|kind| kind.is_heavy()) { 10.0 } else { 2.0 };
    speedup(rival).low >= factor * speedup(contender).high && contender.after_ms - rival.after_ms >= 1.0
}

/// Whether `whole` holds `part`, and its other parts bring no gain that would count on its own.
pub(crate) fn adds_nothing_to(whole: &Contender, part: &Contender) -> bool {
    let (ours, theirs) = (whole.before_ms / whole.after_ms, part.before_ms / part.after_ms);
    let gains = 100.0 * (1.0 - theirs / ours) >= Gain::MIN_PERCENT
        && part.after_ms - whole.after_ms >= Gain::MIN_MS
        && speedup(whole).low > theirs;
    whole.extends.contains(&part.id) && !gains
}

/// Whether a change that takes a call from `before_ms` to `ms` does about as well as one that takes it to `best_ms`.
pub fn about_as_fast(before_ms: f64, best_ms: f64, ms: f64) -> bool {
    /// Of the time that the better one saves, this share may be given up for a change that is safer.
    const SHARE_OF_GAIN: f64 = 0.1;
    /// But the call may not take half as long again, unless that is less than this.
    const UNNOTICED_MS: f64 = 0.5;
    let allowed = (SHARE_OF_GAIN * (before_ms - best_ms)).min(UNNOTICED_MS.max(best_ms / 2.0));
    ms - best_ms <= allowed.max(Gain::MIN_MS)
}
