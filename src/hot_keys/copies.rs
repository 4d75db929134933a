//! Copies of hot keys in this process.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use quick_cache::sync::Cache;

use super::{Keys, LocalCopy};
use crate::single_flight::Scope;

/// A write also drops the copies of one in this many other keys.
const STRIPES: usize = 4096;

/// One policy's copies.
pub(crate) struct LocalCopies<V> {
    pub(super) keys: Keys,
    policy: LocalCopy,
    copies: Cache<u64, Arc<StoredCopy<V>>>,
}

struct StoredCopy<V> {
    key: Box<[u8]>,
    scope: Scope,
    value: V,
    version: u64,
    renew_from: u64,
    expires: u64,
    renewing: AtomicBool,
}

/// A read of one key, at one moment.
pub(super) struct KeyRead<'a> {
    pub(super) hash: u64,
    pub(super) key: &'a [u8],
    pub(super) scope: Scope,
    pub(super) version: u64,
    pub(super) now: u64,
}

impl<V: Clone> LocalCopies<V> {
    pub(super) fn new((keys, policy): (Keys, LocalCopy)) -> Self {
        Self { keys, copies: Cache::new(policy.capacity), policy }
    }

    /// `None` also for the one reader whose turn it is to renew the copy.
    pub(super) fn get(&self, at: &KeyRead<'_>) -> Option<V> {
        let copy = self.copies.get(&at.hash)?;
        let current = (&*copy.key, copy.scope, copy.version) == (at.key, at.scope, at.version)
            && at.now < copy.expires;
        (current && (at.now < copy.renew_from || copy.renewing.swap(true, SeqCst)))
            .then(|| copy.value.clone())
    }

    /// `asked` is from before the request was sent, so neither a slow reply nor a write that
    /// overtook it can make the copy staler than its TTL.
    pub(super) fn put(&self, asked: &KeyRead<'_>, value: V) {
        let life = self.policy.ttl.mul_f64(1.0 - self.policy.jitter * fastrand::f64());
        let after = |span: std::time::Duration| asked.now.saturating_add(span.as_nanos() as u64);
        let copy = StoredCopy {
            key: asked.key.into(),
            scope: asked.scope,
            value,
            version: asked.version,
            renew_from: after(life.saturating_sub(self.policy.refresh_ahead)),
            expires: after(life),
            renewing: AtomicBool::new(false),
        };
        self.copies.insert(asked.hash, Arc::new(copy));
    }

    pub(super) fn remove(&self, hash: u64) {
        self.copies.remove(&hash);
    }
}

/// Counts this process's writes. A copy is good only while its key's count stands, so a write
/// needs no lock and no search.
pub(super) struct WriteCounts {
    stripes: Box<[AtomicU64]>,
    all: AtomicU64,
}

impl WriteCounts {
    pub(super) fn new() -> Self {
        Self { stripes: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(), all: AtomicU64::new(0) }
    }

    pub(super) fn of(&self, hash: u64) -> u64 {
        self.stripes[hash as usize % STRIPES].load(SeqCst).wrapping_add(self.all.load(SeqCst))
    }

    pub(super) fn bump(&self, hash: u64) {
        self.stripes[hash as usize % STRIPES].fetch_add(1, SeqCst);
    }

    pub(super) fn bump_all(&self) {
        self.all.fetch_add(1, SeqCst);
    }
}
