//! A detector, shared requests and local copies, before any source of values.

use std::time::Duration;

use super::copies::{Moment, Shelf, Versions};
use super::lanes::{Lanes, Scope};
use super::meters::Meters;
use super::names::Name;
use super::{Detector, HotKeyOptions, Report, hash};
use crate::observe::Observer;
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
    lanes: Lanes<Result<V, E>>,
    shelves: Vec<Shelf<V>>,
    /// Present if there are shelves.
    versions: Option<Versions>,
}

/// A read of a hot key.
pub(crate) struct Ask<'a, V> {
    pub(crate) key: &'a [u8],
    pub(crate) scope: Scope,
    /// Where its copy is, if it may have one.
    pub(crate) shelf: Option<&'a Shelf<V>>,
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
        let shelves: Vec<_> = policies.map(Shelf::new).collect();
        let versions = (!shelves.is_empty()).then(Versions::new);
        Ok(Self { detector, lanes: Lanes::new(), shelves, versions })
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
        let shelf = self.shelf(&Name::plain(key));
        let ask = Ask { key, scope: Scope::default(), shelf, patience: PATIENCE };
        self.read_hot(ask, |_| true, async { fetch().await }).await
    }

    /// Only a `usable` value is kept as a copy, or taken from one.
    pub(crate) async fn read_hot(
        &self,
        Ask { key, scope, shelf, patience }: Ask<'_, V>,
        usable: impl Fn(&V) -> bool,
        fetch: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let hash = hash(key);
        let moment = || {
            let (shelf, version) = (shelf?, self.versions.as_ref()?.of(hash));
            Some((shelf, Moment { hash, key, scope, version, now: self.detector.clock.ticks() }))
        };
        if let Some(copy) = moment().and_then(|(shelf, now)| shelf.get(&now)).filter(&usable) {
            self.detector.meter(|meters| meters.local_copy.add(1));
            return Ok(copy);
        }
        let mut sent = false;
        let request = async {
            sent = true;
            let asked = moment();
            let value = fetch.await?;
            match asked {
                Some((shelf, asked)) if usable(&value) => shelf.put(&asked, value.clone()),
                Some((shelf, _)) => shelf.remove(hash),
                None => {}
            }
            Ok(value)
        };
        if !self.detector.options.share_reads {
            return request.await;
        }
        let answer = self.lanes.share(hash, key, scope, patience, request).await;
        self.detector.meter(|meters| meters.shared.add((!sent).into()));
        answer
    }
}

impl<V, E> Shield<V, E> {
    /// Drops the key's local copy, and any that a read under way would leave. Call it after each write.
    pub fn forget(&self, key: impl AsRef<[u8]>) {
        if let Some(versions) = &self.versions {
            versions.bump(hash(key.as_ref()));
        }
    }

    /// [`forget`](Self::forget)s every key.
    pub fn forget_all(&self) {
        self.versions.iter().for_each(Versions::bump_all);
    }

    /// The most read keys as of now.
    pub fn report(&self) -> Report {
        self.detector.report()
    }

    pub(crate) fn has_copies(&self) -> bool {
        self.versions.is_some()
    }

    pub(crate) fn has_splits(&self) -> bool {
        !self.detector.options.splits.is_empty()
    }

    pub(crate) fn shelf(&self, name: &Name<'_>) -> Option<&Shelf<V>> {
        self.shelves.iter().find(|shelf| shelf.keys.allow(name))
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
