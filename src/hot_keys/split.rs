//! The copies of a value that is split over servers.

use std::time::Duration;

/// Bounds what a copy can miss: its value's expiry, or a writer that stopped before its deletes.
pub(crate) const COPY_TTL: Duration = Duration::from_secs(1);

/// The first byte of a copy's item. Any other is a lease's.
pub(crate) const PRESENT: u8 = b'=';
pub(crate) const ABSENT: u8 = b'-';

pub(crate) fn new_lease() -> String {
    format!("?{:032x}", fastrand::u128(..))
}
