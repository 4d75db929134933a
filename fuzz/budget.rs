//! Fails an input that allocates more than its length can justify.
//!
//! libFuzzer's `-malloc_limit_mb` sees allocations only through a sanitizer, which stable Rust lacks.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const FREE: usize = 256 * 1024;

/// Runs `target`, which may allocate `per_byte` in all for each byte of `input`.
pub fn within(per_byte: usize, target: fn(&[u8]), input: &[u8]) {
    let region = Region::new(ALLOCATOR);
    target(input);
    let allocated = region.change().bytes_allocated;
    assert!(allocated <= FREE + per_byte * input.len(), "{} bytes took {allocated}", input.len());
}
