//! Mixes numbers. Rings and stamps depend on this, so it is part of the stored format.

/// SplitMix64's finalizer.
#[inline]
pub(crate) fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// One number that changes when either of two does.
#[inline]
pub(crate) fn combine(a: u64, b: u64) -> u64 {
    mix(mix(a).wrapping_add(b))
}
