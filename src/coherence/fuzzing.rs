//! What must hold of any bytes that are read as an entry.

use super::entry::{Entry, Log, hold, release};
use crate::ids::WriterId;

const NOW: u64 = 1 << 40;

/// The entry's payload, if it is a value.
pub(crate) fn entry(bytes: &[u8]) -> Option<&[u8]> {
    let read = |bytes: &[u8]| Log::parse(bytes, NOW).map(Log::entry);
    let log = Log::parse(bytes, NOW)?;
    assert!(read(&log.compacted(WriterId(1))).is_some());
    for record in [hold(WriterId(1), NOW + 1), release(WriterId(1))] {
        let written = read(&[bytes, &record].concat());
        assert!(matches!(written, Some(Entry::Absent | Entry::Marked | Entry::TooLarge)));
    }
    let Entry::Value { payload, .. } = log.entry() else { return None };
    assert_eq!(payload.end, bytes.len());
    Some(&bytes[payload])
}
