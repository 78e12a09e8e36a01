//! `work_mem`, sized from what the plan spilled.

use afs_core::{Operator, Plan, Settings, units};

use super::Probe;
use crate::reading::Steps;

pub(super) const NOTE: &str = "Memory:";
/// A statement that needs more than this for one step needs another plan.
const MAX_KB: f64 = 1024.0 * 1024.0;
/// What a sort or a hash table keeps for each row, besides the row.
const ROW_OVERHEAD: f64 = 56.0;

/// The least power of two that would hold everything that matters in memory, if that is more than now.
pub(super) fn probe(plan: &Plan, current: &Settings) -> Option<Probe> {
    let now_kb = current.get("work_mem").map_or(Some(4096.0), |size| kilobytes(size))?;
    let multiplier = current.get("hash_mem_multiplier").and_then(|text| text.parse().ok()).unwrap_or(1.0);
    let steps = Steps::new(plan);
    let needs = steps.all().filter_map(|at| Some((at, need_kb(&steps, at, now_kb, multiplier)?)));
    let needs: Vec<_> = needs.filter(|(at, kb)| *kb <= MAX_KB && steps.share(*at) > 0.05).collect();
    let &(worst, kb) = needs.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let megabytes = ((kb.max(now_kb * 2.0) / 1024.0).ceil() as u64).next_power_of_two();
    if megabytes as f64 * 1024.0 > MAX_KB {
        return None;
    }
    let holder = |at: usize| match (steps.operator(at), steps.node(at).variant.as_deref()) {
        (Operator::Hash | Operator::Memoize, _) | (_, Some("Hashed")) => multiplier * steps.processes(at),
        (
            Operator::Sort | Operator::IncrementalSort | Operator::Materialize | Operator::BitmapHeapScan,
            _,
        ) => steps.processes(at),
        _ => 0.0,
    };
    let most = steps.all().map(holder).sum::<f64>().max(1.0) * megabytes as f64 * units::MB;
    let share: f64 = needs.iter().map(|(at, _)| steps.own_share(*at)).sum();
    let why = format!("The {} step does not fit in work_mem", steps.node(worst).node_type);
    let mut probe = Probe::new(
        &[("work_mem", &format!("{megabytes}MB"))],
        "raise_work_mem",
        &why,
        0.35 + 0.5 * share.min(1.0),
    );
    probe.note = Some(format!(
        "{NOTE} every sort and hash in every worker may take its own work_mem, up to about {} for one call. \
         Set it for this statement, not for the server.",
        units::size(most)
    ));
    Some(probe)
}

/// The `work_mem` that a step needs, if it lacks it.
fn need_kb(steps: &Steps, at: usize, now_kb: f64, multiplier: f64) -> Option<f64> {
    let node = steps.node(at);
    let held = |rows: f64| rows * (node.width as f64 + ROW_OVERHEAD) / 1024.0;
    let was_run = node.actual_rows.is_some();
    let guessed = |kb: f64| (!was_run && kb > now_kb).then_some(kb);
    let spilled = node.spilled_kb.filter(|kb| *kb > 0).map(|kb| kb as f64);
    match (node.operator(), node.variant.as_deref()) {
        (Operator::Sort | Operator::IncrementalSort, _) => {
            let input = steps.inputs(at).next().map_or(0.0, |input| steps.rows(input)) / steps.processes(at);
            // Rows take more room in memory than on disk: each has a header and is rounded up.
            let all = spilled
                .map(|kb| kb * 1.5 + input * ROW_OVERHEAD / 1024.0)
                .or_else(|| guessed(held(input) * 1.5))?;
            // Under a limit, a sort gathers twice the wanted rows and then throws the others away as it goes.
            let passes =
                |up: &usize| matches!(steps.operator(*up), Operator::GatherMerge | Operator::Projection);
            let top = steps.ancestors(at).take_while(passes).last().unwrap_or(at);
            let is_bounded =
                was_run && steps.ancestors(top).next().is_some_and(|up| steps.is(up, Operator::Limit));
            // Workers share rows unevenly, and more memory can tip the plan to one process that sorts them all.
            let alone = all.max(held(input * steps.processes(at)) * 1.5);
            Some(if is_bounded { all.min(all / input.max(1.0) * steps.rows(top) * 3.0) } else { alone })
        }
        (Operator::Hash, _) => {
            let batched = node
                .batches
                .filter(|count| *count > 1)
                .zip(node.memory_kb)
                .map(|(count, kb)| (count * kb) as f64 * 1.2);
            batched.map(|kb| kb / multiplier).or_else(|| guessed(held(node.estimated_rows) / multiplier))
        }
        (_, Some("Hashed" | "Mixed")) => {
            let groups = held(node.actual_rows.unwrap_or(node.estimated_rows)) * 3.0 / multiplier;
            spilled.map(|_| groups).or_else(|| guessed(groups))
        }
        // Too large a subquery is not hashed, and is read again for each row.
        (Operator::Materialize, _) if node.relationship.as_deref() == Some("SubPlan") => {
            Some(held(node.estimated_rows) / multiplier)
        }
        // A bitmap that does not fit keeps only pages, and every row on them is tested again.
        (Operator::BitmapHeapScan, _) if node.filter.is_none() && node.rows_removed > node.actual_rows => {
            Some(node.buffers?.pages() as f64 * 64.0 / 1024.0).filter(|kb| *kb > now_kb)
        }
        _ => None,
    }
}

/// A size as `SHOW` prints it.
fn kilobytes(size: &str) -> Option<f64> {
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let power = ["kB", "MB", "GB", "TB"].iter().position(|known| *known == unit).unwrap_or(0);
    Some(number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32))
}
