//! A request for entries, and what can come of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Shared;
use tokio::sync::oneshot;

use super::cold::Coldness;
use crate::Result;
use crate::cluster::Env;
use crate::ids::{IndexId, Stamp};
use crate::observe::{ReadMeters, Served};
use crate::routing::{Accept, combine};
use crate::schema::encoding::Shape;
use crate::store::Token;

pub(crate) struct Lookup<'a> {
    pub(crate) index: IndexId,
    pub(crate) keys: &'a [String],
    pub(crate) shape: &'a Shape,
    pub(crate) ttl: Ttl,
    pub(crate) coldness: &'a Coldness,
    pub(crate) meters: &'a Arc<ReadMeters>,
    pub(crate) accept: Accept,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ttl {
    pub(crate) base: Duration,
    /// The most that is added at random, as a share of `base`.
    pub(crate) jitter: f64,
}

impl Ttl {
    pub(crate) fn draw(self, env: &Env) -> Duration {
        let share = self.jitter * env.random() as f64 / u64::MAX as f64;
        let extra = Duration::try_from_secs_f64(self.base.as_secs_f64() * share);
        self.base.saturating_add(extra.unwrap_or_default())
    }
}

/// Reads entries from the database.
pub(crate) trait Loader: Send {
    /// How long the reader may wait for entries that are not hits, before it gets an error.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// Takes a value that lacks some of the reader's columns. Loading the value's own too keeps
    /// readers of different columns from replacing each other's entries for ever.
    fn keep_columns_of(&mut self, _payload: &[u8]) {}

    /// The entries at these positions of the lookup's keys, on a snapshot that starts after the call.
    fn load(&mut self, positions: &[usize]) -> impl Future<Output = Result<Vec<Loaded>>> + Send;
}

#[derive(Debug, Clone, Default)]
pub(crate) enum Loaded {
    Rows(Bytes),
    TooLarge,
    /// The load was cut short before it was certain to have all of these rows.
    #[default]
    Incomplete,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct EntryResult {
    pub(crate) loaded: Loaded,
    pub(crate) served: Served,
}

/// What a fill that is under way will load, by key.
pub(super) type FillResults = Shared<oneshot::Receiver<Arc<foldhash::HashMap<String, Loaded>>>>;

/// An entry that has no answer yet, on a server that is up.
pub(super) struct LocatedEntry {
    pub(super) position: usize,
    pub(super) server: usize,
    pub(super) key: String,
    pub(super) stamp: Stamp,
}

/// Entries that were not hits, by what is to be done about them.
#[derive(Default)]
pub(super) struct Misses {
    /// Free to lease, with the token of whatever useless item is there.
    pub(super) free: Vec<(LocatedEntry, Option<Token>)>,
    /// Leased by a load that cannot be shared.
    pub(super) busy: Vec<LocatedEntry>,
    pub(super) joined: Vec<(usize, FillResults)>,
    /// Payloads that are current, but lack some of the reader's columns.
    pub(super) narrow: Vec<Bytes>,
    /// To be read from the database without a fill, and why.
    pub(super) direct: Vec<(usize, &'static str)>,
}

impl Misses {
    /// The positions of the `direct` entries, which are counted as bypasses.
    pub(super) fn take_direct(
        &mut self,
        lookup: &Lookup<'_>,
        results: &mut [EntryResult],
    ) -> Vec<usize> {
        for alike in self.direct.chunk_by(|a, b| a.1 == b.1) {
            lookup.meters.bypass(alike[0].1, alike.len());
        }
        let note = |(position, reason): (usize, _)| {
            results[position].served = Served::Bypass(reason);
            position
        };
        self.direct.drain(..).map(note).collect()
    }
}

/// What a fill lease is for. Only readers with the same terms share its load.
pub(super) fn terms(wanted: &LocatedEntry, lookup: &Lookup<'_>) -> u64 {
    combine(wanted.stamp.0, lookup.shape.hash)
}
