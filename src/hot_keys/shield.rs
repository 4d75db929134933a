//! A detector, shared requests and local copies, before any source of values.

use std::time::Duration;

use super::copies::{KeyRead, LocalCopies, WriteCounts};
use super::meters::Meters;
use super::names::Name;
use super::{Detector, HotKeyOptions, Report, hash};
use crate::observe::Observer;
use crate::single_flight::{Scope, SingleFlight};
use crate::{Clock, Error, ErrorKind, Result};

/// How long a reader waits for its turn at a source whose timeout is not known.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// Shares the requests for hot keys of any source, and keeps the local copies that its options allow.
/// `V` and `E` are what the source answers with.
///
/// ```
/// use rapidash::hot_keys::{HotKeyOptions, Shield};
///
/// # #[tokio::main] async fn main() -> rapidash::Result<()> {
/// let shield = Shield::<u32, rapidash::Error>::new(HotKeyOptions::default())?;
/// assert_eq!(shield.read("answer", || async { Ok(42) }).await?, 42);
/// # Ok(()) }
/// ```
pub struct Shield<V, E> {
    pub(crate) detector: Detector,
    requests: SingleFlight<Result<V, E>>,
    copies: Vec<LocalCopies<V>>,
    /// Present if any policy keeps copies.
    writes: Option<WriteCounts>,
}

/// A read of a hot key.
pub(crate) struct HotRead<'a, V> {
    pub(crate) key: &'a [u8],
    pub(crate) scope: Scope,
    /// Where its copy is, if it may have one.
    pub(crate) copies: Option<&'a LocalCopies<V>>,
    pub(crate) patience: Duration,
}

impl<V: Clone, E: Clone> Shield<V, E> {
    /// A shield that has seen nothing.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if the options have a [`fault`](HotKeyOptions::fault), or a
    /// split, for which it knows no servers.
    pub fn new(options: HotKeyOptions) -> Result<Self> {
        Self::with_clock(options, Clock::default())
    }

    /// The same, with windows and copies that age by this clock.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_clock(options: HotKeyOptions, clock: Clock) -> Result<Self> {
        if !options.splits.is_empty() {
            let message = "hot keys: a Shield has no servers to split over; leave the split out";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Self::for_servers(options, clock)
    }

    /// For callers that carry out the splits themselves.
    pub(crate) fn for_servers(options: HotKeyOptions, clock: Clock) -> Result<Self> {
        let detector = Detector::with_clock(options, clock)?;
        let policies = detector.options.local_copies.iter().cloned();
        let copies: Vec<_> = policies.map(LocalCopies::new).collect();
        let writes = (!copies.is_empty()).then(WriteCounts::new);
        Ok(Self { detector, requests: SingleFlight::new(), copies, writes })
    }

    pub(crate) fn metered(mut self, observer: &Observer) -> Self {
        self.detector.meters = Some(Meters::new(observer));
        self
    }

    /// What `fetch` gives for the key. While the key is hot, the answer may instead be its local copy,
    /// or that of another caller's `fetch` that started after this call.
    ///
    /// # Errors
    ///
    /// That of the `fetch` which answered.
    pub async fn read<F>(&self, key: impl AsRef<[u8]>, fetch: impl FnOnce() -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let key = key.as_ref();
        if !self.detector.record(key) {
            return fetch().await;
        }
        let copies = self.copies_for(&Name::plain(key));
        let read = HotRead { key, scope: Scope::default(), copies, patience: PATIENCE };
        self.read_hot(read, |_| true, async { fetch().await }).await
    }

    /// Only a `usable` value is kept as a copy, or taken from one.
    pub(crate) async fn read_hot(
        &self,
        HotRead { key, scope, copies, patience }: HotRead<'_, V>,
        usable: impl Fn(&V) -> bool,
        fetch: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let hash = hash(key);
        let read_now = || {
            let (copies, version) = (copies?, self.writes.as_ref()?.of(hash));
            Some((copies, KeyRead { hash, key, scope, version, now: self.detector.clock.ticks() }))
        };
        if let Some(copy) = read_now().and_then(|(copies, now)| copies.get(&now)).filter(&usable) {
            self.detector.meter(|meters| meters.local_copy.add(1));
            return Ok(copy);
        }
        let mut sent = false;
        let request = async {
            sent = true;
            let asked = read_now();
            let value = fetch.await?;
            match asked {
                Some((copies, asked)) if usable(&value) => copies.put(&asked, value.clone()),
                Some((copies, _)) => copies.remove(hash),
                None => {}
            }
            Ok(value)
        };
        if !self.detector.options.share_reads {
            return request.await;
        }
        let answer = self.requests.share(key, scope, patience, request).await;
        self.detector.meter(|meters| meters.shared.add((!sent).into()));
        answer
    }
}

impl<V, E> Shield<V, E> {
    /// Drops the key's local copy, and any that a read under way would leave. Call it after each write.
    pub fn forget(&self, key: impl AsRef<[u8]>) {
        if let Some(writes) = &self.writes {
            writes.bump(hash(key.as_ref()));
        }
    }

    /// [`forget`](Self::forget)s every key.
    pub fn forget_all(&self) {
        self.writes.iter().for_each(WriteCounts::bump_all);
    }

    /// The most read keys as of now.
    pub fn report(&self) -> Report {
        self.detector.report()
    }

    pub(crate) fn has_copies(&self) -> bool {
        self.writes.is_some()
    }

    pub(crate) fn has_splits(&self) -> bool {
        !self.detector.options.splits.is_empty()
    }

    pub(crate) fn copies_for(&self, name: &Name<'_>) -> Option<&LocalCopies<V>> {
        self.copies.iter().find(|copies| copies.keys.allow(name))
    }

    /// Over how many servers the key is split. 1 if it is not.
    pub(crate) fn ways(&self, name: &Name<'_>) -> usize {
        let mut splits = self.detector.options.splits.iter();
        splits.find(|(keys, _)| keys.allow(name)).map_or(1, |(_, ways)| *ways)
    }
}

impl<V, E> std::fmt::Debug for Shield<V, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Shield").field(&self.detector).finish()
    }
}
