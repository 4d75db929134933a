//! Counts the heap: `cargo bench --bench memory -- [FILTER]`. The soak runs only when it is named.

mod bounds;
mod soak;
#[path = "../../support/mod.rs"]
mod support;
#[allow(dead_code, reason = "no row is looked up here")]
#[path = "../tables.rs"]
mod tables;
mod traffic;

use std::alloc::System;
use std::process::ExitCode;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The bytes that have been asked for and not yet freed.
fn live_heap() -> f64 {
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

fn main() -> ExitCode {
    support::main(async |report| {
        bounds::run(report).await;
        // The empty filter wants every name, even the empty one.
        if report.wants("soak") && !report.wants("") {
            soak::run(report).await;
        }
    })
}
