//! What an entry's bytes mean.
//!
//! An entry is an optional base, which is a value, a fill lease or a note that the rows are too many,
//! followed by the records that writers have appended. Appending never loses to another client, so
//! a hot key cannot starve a writer, and any record at all voids a value or a lease.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::ids::{FillId, ProcessId, Stamp, WriterId};

const VALUE: u8 = b'V';
const LEASE: u8 = b'L';
const TOO_LARGE: u8 = b'B';
const HOLD: u8 = b'H';
const RELEASE: u8 = b'R';

const VALUE_HEADER: usize = 17;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Entry {
    /// Nothing of use: any reader may take the lease.
    Absent,
    Value {
        stamp: Stamp,
        payload: Range<usize>,
    },
    Leased(FillLease),
    /// Stays through writes, until its deadline.
    TooLarge,
    Marked,
}

/// A reader's right to fill the entry. Any write voids it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FillLease {
    pub(super) process: ProcessId,
    pub(super) fill: FillId,
    /// The stamp and the columns that the load is for.
    pub(super) terms: u64,
    pub(super) deadline_ms: u64,
}

fn record(tag: u8, numbers: &[u64]) -> Vec<u8> {
    std::iter::once(tag).chain(numbers.iter().flat_map(|n| n.to_be_bytes())).collect()
}

pub(super) fn value(stamp: Stamp, payload: &[u8]) -> Vec<u8> {
    [&record(VALUE, &[stamp.0, payload.len() as u64]), payload].concat()
}

pub(super) fn fits(payload: &[u8]) -> bool {
    VALUE_HEADER + payload.len() <= crate::store::MAX_VALUE
}

pub(super) fn lease(lease: FillLease) -> Vec<u8> {
    record(LEASE, &[lease.process.0, lease.fill.0, lease.terms, lease.deadline_ms])
}

pub(super) fn too_large(deadline_ms: u64) -> Vec<u8> {
    record(TOO_LARGE, &[deadline_ms])
}

pub(super) fn hold(writer: WriterId, deadline_ms: u64) -> Vec<u8> {
    record(HOLD, &[writer.0, deadline_ms])
}

pub(super) fn release(writer: WriterId) -> Vec<u8> {
    record(RELEASE, &[writer.0])
}

/// An entry, taken apart.
#[derive(Debug)]
pub(super) struct Log {
    base: Entry,
    /// Set while the base says that the rows are too many.
    pub(super) too_large_until: Option<u64>,
    /// The writers that have neither released nor run out of time, with their deadlines.
    holds: Vec<(WriterId, u64)>,
    /// Set if the last record is a hold.
    last_holder: Option<WriterId>,
    pub(super) records: usize,
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let (words, _) = bytes.split_off(..N * 8)?.as_chunks();
    Some(std::array::from_fn(|n| u64::from_be_bytes(words[n])))
}

impl Log {
    /// `None` for bytes that are not an entry.
    #[inline]
    pub(super) fn parse(mut bytes: &[u8], now_ms: u64) -> Option<Self> {
        let mut log = Self {
            base: Entry::Absent,
            too_large_until: None,
            holds: Vec::new(),
            last_holder: None,
            records: 0,
        };
        let (mut released, mut first) = (BTreeSet::new(), true);
        while let Some(&tag) = bytes.split_off_first() {
            match tag {
                VALUE if first => {
                    let [stamp, len] = numbers(&mut bytes)?;
                    let len = bytes.split_off(..usize::try_from(len).ok()?)?.len();
                    let payload = VALUE_HEADER..VALUE_HEADER + len;
                    log.base = Entry::Value { stamp: Stamp(stamp), payload };
                }
                LEASE if first => {
                    let [process, fill, terms, deadline_ms] = numbers(&mut bytes)?;
                    let (process, fill) = (ProcessId(process), FillId(fill));
                    if now_ms < deadline_ms {
                        log.base = Entry::Leased(FillLease { process, fill, terms, deadline_ms });
                    }
                }
                TOO_LARGE if first => {
                    log.too_large_until =
                        Some(numbers::<1>(&mut bytes)?[0]).filter(|&until| now_ms < until)
                }
                HOLD => {
                    let [writer, deadline_ms] = numbers(&mut bytes)?;
                    let writer = WriterId(writer);
                    log.holds.push((writer, deadline_ms));
                    (log.last_holder, log.records) = (Some(writer), log.records + 1);
                }
                RELEASE => {
                    released.insert(WriterId(numbers::<1>(&mut bytes)?[0]));
                    (log.last_holder, log.records) = (None, log.records + 1);
                }
                _ => return None,
            }
            first = false;
        }
        log.holds
            .retain(|(writer, deadline_ms)| now_ms < *deadline_ms && !released.contains(writer));
        Some(log)
    }

    #[inline]
    pub(super) fn entry(self) -> Entry {
        match self {
            Self { too_large_until: Some(_), .. } => Entry::TooLarge,
            Self { records: 0, base, .. } => base,
            Self { holds, .. } if holds.is_empty() => Entry::Absent,
            _ => Entry::Marked,
        }
    }

    /// Whether `writer` alone holds the mark, and nobody has touched it since.
    pub(super) fn is_held_only_by(&self, writer: WriterId) -> bool {
        self.last_holder == Some(writer) && self.holds.iter().all(|hold| hold.0 == writer)
    }

    /// The same entry without what no longer matters. It ends with `writer`'s release, so that it
    /// never equals the bytes that another writer saw when it marked.
    pub(super) fn compacted(&self, writer: WriterId) -> Vec<u8> {
        let holds = self.holds.iter().map(|&(holder, deadline_ms)| hold(holder, deadline_ms));
        self.too_large_until
            .map(too_large)
            .into_iter()
            .chain(holds)
            .chain([release(writer)])
            .flatten()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(parts: &[Vec<u8>], now_ms: u64) -> Entry {
        Log::parse(&parts.concat(), now_ms).map_or(Entry::Absent, Log::entry)
    }

    #[test]
    fn any_record_voids_a_value() {
        let value = value(Stamp(7), b"rows");
        assert_eq!(
            entry(std::slice::from_ref(&value), 0),
            Entry::Value { stamp: Stamp(7), payload: 17..21 }
        );
        assert_eq!(entry(&[value.clone(), hold(WriterId(1), 10)], 0), Entry::Marked);
        assert_eq!(entry(&[value.clone(), hold(WriterId(1), 10)], 10), Entry::Absent);
        assert_eq!(entry(&[value, release(WriterId(1))], 0), Entry::Absent);
    }

    #[test]
    fn a_mark_lasts_until_every_holder_is_done() {
        let both = [hold(WriterId(1), 10), hold(WriterId(2), 20), release(WriterId(2))];
        assert_eq!(entry(&both, 5), Entry::Marked);
        assert_eq!(entry(&both, 15), Entry::Absent);
        let log = Log::parse(&both.concat(), 5).unwrap();
        assert!(!log.is_held_only_by(WriterId(1)));
        assert_eq!(
            log.compacted(WriterId(2)),
            [hold(WriterId(1), 10), release(WriterId(2))].concat()
        );
    }

    #[test]
    fn too_large_outlives_writes_but_not_its_deadline() {
        let written = [too_large(10), hold(WriterId(1), 5), release(WriterId(1))];
        assert_eq!(entry(&written, 0), Entry::TooLarge);
        assert_eq!(entry(&written, 10), Entry::Absent);
    }

    #[test]
    fn a_cut_value_is_absent() {
        let whole = value(Stamp(7), b"rows");
        for len in 0..whole.len() {
            assert_eq!(entry(&[whole[..len].to_vec()], 0), Entry::Absent);
        }
    }
}
