//! Times two sides in alternating rounds, so that both meet the same noise.

use std::hint::black_box;
use std::time::Instant;

use tokio::task::JoinSet;

/// Median nanoseconds for one operation, and the most that their ratio should be.
pub(crate) struct Outcome {
    pub(crate) ours_ns: f64,
    pub(crate) baseline_ns: f64,
    pub(crate) target: f64,
}

impl Outcome {
    pub(crate) fn ratio(&self) -> f64 {
        self.ours_ns / self.baseline_ns
    }

    pub(crate) fn is_met(&self) -> bool {
        self.ratio() <= self.target
    }
}

/// Each side runs one round and returns its nanoseconds for one operation. One more round comes
/// first and is not counted: it opens connections and prepares statements.
pub(crate) async fn interleave(
    target: f64,
    rounds: usize,
    mut ours: impl AsyncFnMut() -> f64,
    mut baseline: impl AsyncFnMut() -> f64,
) -> Outcome {
    let (mut our_times, mut baseline_times) = (Vec::new(), Vec::new());
    for round in 0..=rounds {
        // Neither side always runs in the other's wake.
        if round % 2 == 0 {
            our_times.push(ours().await);
            baseline_times.push(baseline().await);
        } else {
            baseline_times.push(baseline().await);
            our_times.push(ours().await);
        }
    }
    let (ours_ns, baseline_ns) = (median(&mut our_times[1..]), median(&mut baseline_times[1..]));
    Outcome { ours_ns, baseline_ns, target }
}

pub(crate) fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Compares two functions that do no I/O, once they have agreed on every input.
pub(crate) async fn in_process<I: Copy, R: PartialEq + std::fmt::Debug>(
    target: f64,
    inputs: &[I],
    ours: impl Fn(I) -> R,
    baseline: impl Fn(I) -> R,
) -> Outcome {
    for &input in inputs {
        assert_eq!(ours(input), baseline(input));
    }
    interleave(target, 301, async || each(inputs, &ours), async || each(inputs, &baseline)).await
}

fn each<I: Copy, R>(inputs: &[I], operation: impl Fn(I) -> R) -> f64 {
    let started = Instant::now();
    for &input in inputs {
        black_box(operation(black_box(input)));
    }
    started.elapsed().as_nanos() as f64 / inputs.len() as f64
}

/// How much work a case with I/O does.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) rounds: usize,
    pub(crate) tasks: usize,
    /// For each task in each round.
    pub(crate) calls: usize,
}

impl Load {
    /// How many calls each side makes in all.
    pub(crate) fn total(self) -> u64 {
        ((self.rounds + 1) * self.tasks * self.calls) as u64
    }

    /// Compares two operations, each of which is given its task's number.
    pub(crate) async fn compare<A, B>(
        self,
        target: f64,
        ours: impl Fn(usize) -> A + Copy + Send + 'static,
        baseline: impl Fn(usize) -> B + Copy + Send + 'static,
    ) -> Outcome
    where
        A: Future<Output = ()> + Send + 'static,
        B: Future<Output = ()> + Send + 'static,
    {
        let ours = async || self.round(ours).await;
        interleave(target, self.rounds, ours, async || self.round(baseline).await).await
    }

    /// Callers are spawned, as a server's handlers are. The main thread is no worker, and would
    /// add a hop between threads to every call.
    pub(crate) async fn round<F>(
        self,
        operation: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> f64
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (started, mut tasks) = (Instant::now(), JoinSet::new());
        for task in 0..self.tasks {
            tasks.spawn(async move {
                for _ in 0..self.calls {
                    operation(task).await;
                }
            });
        }
        tasks.join_all().await;
        started.elapsed().as_nanos() as f64 / (self.tasks * self.calls) as f64
    }
}

/// Lets spawned tasks share a value with no reference count in the timed code.
pub(crate) fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
