//! The copies of a value that is split over servers.
//!
//! A reader leases the copy, then reads the value, then swaps the lease for it. A writer changes the
//! value and then deletes every copy, which also voids any lease that was taken before the change.

use std::time::Duration;

/// Bounds what a copy can miss: its value's expiry, or a writer that stopped before its deletes.
pub(crate) const COPY_TTL: Duration = Duration::from_secs(1);

const PRESENT: u8 = b'=';
const ABSENT: u8 = b'-';

pub(crate) enum SplitCopy<'a> {
    Value(&'a [u8]),
    Absent,
    Leased,
}

impl<'a> SplitCopy<'a> {
    pub(crate) fn parse(item: &'a [u8]) -> Self {
        match item {
            [PRESENT, value @ ..] => Self::Value(value),
            [ABSENT] => Self::Absent,
            _ => Self::Leased,
        }
    }

    pub(crate) fn item(value: Option<&[u8]>) -> Vec<u8> {
        value.map_or(vec![ABSENT], |value| [&[PRESENT], value].concat())
    }
}

pub(crate) fn new_lease() -> String {
    format!("?{:032x}", fastrand::u128(..))
}
