//! Benchmarks of the work that AFS does itself, with no database, each at two sizes ten times apart.
//!
//! `cargo bench` runs them all, and `cargo bench sql/` those whose names match. `AFS_BENCH_SCALE=10` makes
//! every input ten times as large.

mod blackboard;
mod comparison;
mod recommend;
mod scoring;
mod sql;
mod statistics;

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(1500))
        .nresamples(10_000)
        .configure_from_args();
    scoring::run(&mut criterion);
    statistics::run(&mut criterion);
    comparison::run(&mut criterion);
    sql::run(&mut criterion);
    blackboard::run(&mut criterion);
    recommend::run(&mut criterion);

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        eprintln!("peak memory of this run: {}", peak.trim());
    }
}

/// Times `work` on an input of `small` items, and on one of ten times as many. Where the work is linear, both
/// have the same throughput.
fn at_two_sizes<Given, Made>(
    criterion: &mut Criterion,
    name: &str,
    small: usize,
    prepare: impl Fn(usize) -> Given,
    work: impl Fn(&Given) -> Made,
) {
    let scale: usize =
        std::env::var("AFS_BENCH_SCALE").map_or(1, |scale| scale.parse().expect("a whole AFS_BENCH_SCALE"));
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for size in [small * scale, small * scale * 10] {
        // A benchmark that is filtered out takes neither time nor memory.
        let input = LazyCell::new(|| prepare(size));
        group.throughput(Throughput::Elements(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
            let input: &Given = LazyCell::force(&input);
            bencher.iter(|| work(black_box(input)));
        });
    }
    group.finish();
}

/// The same numbers in every run.
fn seeded() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(1)
}
