//! The calls that load what the cache lacks.

use std::borrow::Borrow;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join, try_join_all};
use tracing::Span;

use super::load::{Answers, BatchLoad, BoxError, IfBusy, KeyToLoad, failed};
use super::record::Record;
use super::tiers::Lookup;
use super::{Cached, Key, Keyspace};
use crate::routing::Accept;
use crate::{Error, ErrorKind, Result};

type Pairs<K, V> = Result<Vec<(<K as ToOwned>::Owned, V)>>;
type Load<K, V> =
    dyn Fn(Vec<<K as ToOwned>::Owned>) -> BoxFuture<'static, Pairs<K, V>> + Send + Sync;

/// Loads values for a keyspace. It owns all that it needs, so it can run in the background.
pub struct Loader<K: Key + ?Sized, V>(Arc<Load<K, V>>);

impl<K: Key + ?Sized, V: Send + 'static> Loader<K, V> {
    /// Wraps a function that is given keys, and returns those that it finds with their values.
    pub fn new<F, I, E>(load: impl Fn(Vec<K::Owned>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K::Owned, V)>,
        E: Into<BoxError>,
    {
        Self(Arc::new(move |keys| {
            load(keys).map(|found| Ok(found.map_err(failed)?.into_iter().collect())).boxed()
        }))
    }
}

impl<K: Key + ?Sized, V> std::fmt::Debug for Loader<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Loader")
    }
}

fn copies<K: Key + ?Sized>(keys: &[K::Owned], positions: &[usize]) -> Vec<K::Owned> {
    positions.iter().map(|&at| keys[at].borrow().to_owned()).collect()
}

/// For each of the keys at `positions`, its value among those `found`.
fn aligned<K: Key + ?Sized, V>(
    keys: &[K::Owned],
    positions: &[usize],
    found: impl IntoIterator<Item = (K::Owned, V)>,
) -> Vec<Option<V>> {
    let mut found: foldhash::HashMap<_, _> =
        found.into_iter().map(|(key, value)| (key.borrow().text().into_owned(), value)).collect();
    positions.iter().map(|&at| found.remove(&*keys[at].borrow().text())).collect()
}

/// What the cache has for some keys, and which of them it leaves to a loader.
struct Plan<V> {
    answers: Vec<Option<Cached<V>>>,
    /// These have no answer yet.
    absent: Vec<KeyToLoad<V>>,
    /// These have one that is stale or due.
    due: Vec<KeyToLoad<V>>,
}

/// Where an entry that is stale or due is loaded again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refresh {
    InCaller,
    InBackground,
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> Keyspace<K, V> {
    fn wanted(
        &self,
        position: usize,
        key: &K,
        old: Option<Record<V>>,
        vacant: bool,
    ) -> KeyToLoad<V> {
        let (tags, vacant) = (self.tags_of(key), vacant && old.is_none());
        KeyToLoad { position, key: key.text().into(), tags, old, vacant, answer: OnceLock::new() }
    }

    /// Loads in the caller's task, and is cancelled with it.
    async fn load_here(&self, wanted: Vec<KeyToLoad<V>>, source: impl BatchLoad<V>) -> Answers<V> {
        self.tiers.load(wanted, IfBusy::TakeOld, source, &AtomicBool::default()).await
    }

    /// The key's value, from the cache or else from `load`. Of all the callers in all processes, one
    /// loads and the others wait for it. An entry that is stale or due is loaded by one caller too,
    /// while the others take it as it is.
    ///
    /// # Errors
    ///
    /// [`Load`](ErrorKind::Load) if the loader failed, panicked or timed out, and there is neither
    /// a stale value nor a failover copy. Its error is this one's `source`.
    pub async fn get_or_load<F, E>(
        &self,
        key: &K,
        load: impl FnOnce() -> F + Send,
    ) -> Result<Cached<V>>
    where
        F: Future<Output = Result<V, E>> + Send,
        E: Into<BoxError>,
    {
        let (trace, text) = (self.tiers.counters.trace(), key.text());
        let looked =
            trace.clone().run(Span::none(), self.tiers.look(&[&text], Accept::Copies)).await;
        let (Lookup { mut records, vacant }, now) = (looked?, self.tiers.now());
        let found = match records.pop().flatten() {
            Some(record) if self.tiers.is_settled(&record, now) => self.tiers.answer(&record, now),
            old => {
                let mut load = Some(load);
                let source = move |_| {
                    let load = load.take().ok_or_else(|| failed("it was called twice"));
                    async move { Ok(vec![Some(load?().await.map_err(failed)?)]) }
                };
                let load =
                    async { self.load_here(vec![self.wanted(0, key, old, vacant)], source).await };
                Box::pin(trace.run(Span::none(), load)).await?.pop().and_then(|(_, found)| found)
            }
        };
        let message = "another loader found nothing for the key";
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, message))
    }

    /// The same for many keys, in their order. `load` is given the keys that are needed, and returns
    /// those that it finds with their values. It is called again if another caller's load is given up.
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load), if that befalls any of the keys.
    pub fn get_many_or_load<F, I, E>(
        &self,
        keys: impl IntoIterator<Item = impl Borrow<K>>,
        mut load: impl FnMut(Vec<K::Owned>) -> F + Send,
    ) -> impl Future<Output = Result<Vec<Option<Cached<V>>>>> + Send
    where
        F: Future<Output = Result<I, E>> + Send,
        I: IntoIterator<Item = (K::Owned, V)>,
        E: Into<BoxError>,
    {
        let keys: Vec<_> = keys.into_iter().map(|key| key.borrow().to_owned()).collect();
        self.tiers.counters.trace().run(Span::none(), async move {
            let keys = &keys;
            let Plan { mut answers, absent, .. } = self.plan(keys, Refresh::InCaller).await?;
            let source = |positions: Vec<usize>| {
                load(copies::<K>(keys, &positions))
                    .map(move |found| Ok(aligned::<K, V>(keys, &positions, found.map_err(failed)?)))
            };
            place(&mut answers, self.load_here(absent, source).await?);
            Ok(answers)
        })
    }

    /// The key's value, from the cache or else from the keyspace's loaders; `None` if they have none.
    /// An entry that is stale or due is loaded again in the background. A load goes on there too if
    /// its caller is cancelled.
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load), or [`Usage`](ErrorKind::Usage) with no loaders.
    pub async fn load(&self, key: &K) -> Result<Option<Cached<V>>> {
        Ok(self.load_many([key]).await?.pop().flatten())
    }

    /// The same for many keys, in their order.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load), if that befalls any of the keys.
    pub fn load_many(
        &self,
        keys: impl IntoIterator<Item = impl Borrow<K>>,
    ) -> impl Future<Output = Result<Vec<Option<Cached<V>>>>> + Send {
        let keys: Vec<_> = keys.into_iter().map(|key| key.borrow().to_owned()).collect();
        self.tiers.counters.trace().run(Span::none(), async move {
            if self.loaders.is_empty() {
                let message = "the keyspace has no loader; add one, or use get_or_load";
                return Err(Error::new(ErrorKind::Usage, message));
            }
            let Plan { mut answers, absent, due } = self.plan(&keys, Refresh::InBackground).await?;
            if absent.is_empty() && due.is_empty() {
                return Ok(answers);
            }
            let keys = &Arc::from(keys);
            let waits =
                due.iter().any(|it| answers[it.position].as_ref().is_some_and(Cached::is_stale));
            let soft = if waits { self.tiers.settings.soft_timeout } else { Duration::ZERO };
            let refreshed = async {
                if !soft.is_zero() {
                    return tokio::time::timeout(soft, self.lasting_load(keys, due)).await.ok();
                }
                if !due.is_empty() {
                    let load = self.owned_load(keys.clone(), due, IfBusy::TakeOld, Arc::default());
                    self.tiers.background.spawn(load);
                }
                None
            };
            let (loaded, refreshed) = join(self.lasting_load(keys, absent), refreshed).await;
            place(&mut answers, loaded?);
            place(&mut answers, refreshed.transpose()?.unwrap_or_default());
            Ok(answers)
        })
    }

    fn owned_load(
        &self,
        keys: Arc<[K::Owned]>,
        wanted: Vec<KeyToLoad<V>>,
        if_busy: IfBusy,
        leading: Arc<AtomicBool>,
    ) -> BoxFuture<'static, Answers<V>> {
        let this = self.clone();
        Box::pin(async move { this.tiers.load(wanted, if_busy, this.chain(&keys), &leading).await })
    }

    /// A load that is not cancelled with its caller.
    async fn lasting_load(&self, keys: &Arc<[K::Owned]>, wanted: Vec<KeyToLoad<V>>) -> Answers<V> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let leading = Arc::<AtomicBool>::default();
        let load = self.owned_load(keys.clone(), wanted, IfBusy::Wait, leading.clone());
        self.tiers.background.outlive(load, &leading).await
    }

    /// The same keyspace with other loaders, for some calls.
    #[must_use]
    pub fn with_loaders(&self, loaders: impl IntoIterator<Item = Loader<K, V>>) -> Self {
        Self { loaders: loaders.into_iter().collect(), ..self.clone() }
    }

    /// Stores what `load` returns, under the keys that have no value yet. Returns how many those were.
    ///
    /// # Errors
    ///
    /// [`Load`](ErrorKind::Load) if it fails, or all this takes longer than `timeout`. What was
    /// stored by then stays.
    pub async fn warm_up<I, E>(
        &self,
        timeout: Duration,
        load: impl Future<Output = Result<I, E>>,
    ) -> Result<usize>
    where
        I: IntoIterator<Item = (K::Owned, V)>,
        E: Into<BoxError>,
    {
        let warm = async {
            let entries = load.await.map_err(failed)?;
            let (mut entries, mut added) = (entries.into_iter(), 0);
            while let batch = entries.by_ref().take(256).collect::<Vec<_>>()
                && !batch.is_empty()
            {
                let add = |(key, value): (K::Owned, V)| async move {
                    self.add(key.borrow(), value).await
                };
                let adds: Vec<_> = batch.into_iter().map(add).collect();
                added += try_join_all(adds).await?.into_iter().filter(|&added| added).count();
            }
            Ok(added)
        };
        let late = |_| Error::new(ErrorKind::Load, "warming up did not finish in time");
        tokio::time::timeout(timeout, warm).await.map_err(late)?
    }

    /// Answers from the cache, and lists the keys to load.
    async fn plan(&self, keys: &[K::Owned], refresh: Refresh) -> Result<Plan<V>> {
        let texts: Vec<_> = keys.iter().map(|key| key.borrow().text()).collect();
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let Lookup { records, vacant } = self.tiers.look(&texts, Accept::Copies).await?;
        let mut plan = Plan { answers: Vec::new(), absent: Vec::new(), due: Vec::new() };
        let (now, background) = (self.tiers.now(), refresh == Refresh::InBackground);
        for (position, record) in records.into_iter().enumerate() {
            let usable = record.as_ref().filter(|it| background || self.tiers.is_settled(it, now));
            plan.answers.push(usable.and_then(|record| self.tiers.answer(record, now)));
            let under_way = || {
                self.tiers.settings.soft_timeout.is_zero()
                    && self.tiers.local_tier.is_loading(texts[position])
            };
            let list = match usable {
                Some(record) if self.tiers.is_settled(record, now) || under_way() => continue,
                Some(_) => &mut plan.due,
                None => &mut plan.absent,
            };
            list.push(self.wanted(position, keys[position].borrow(), record, vacant));
        }
        Ok(plan)
    }

    /// Asks each loader for the keys that those before it lacked.
    fn chain<'a>(&'a self, keys: &'a [K::Owned]) -> impl BatchLoad<V> + 'a {
        move |positions: Vec<usize>| async move {
            let mut values: Vec<Option<V>> = positions.iter().map(|_| None).collect();
            for loader in &*self.loaders {
                let gaps = positions.iter().zip(&mut values).filter(|(_, value)| value.is_none());
                let (lacking, gaps): (Vec<usize>, Vec<_>) = gaps.unzip();
                if lacking.is_empty() {
                    break;
                }
                let found = loader.0(copies::<K>(keys, &lacking)).await?;
                for (gap, value) in gaps.into_iter().zip(aligned::<K, V>(keys, &lacking, found)) {
                    *gap = value;
                }
            }
            Ok(values)
        }
    }
}

fn place<T>(answers: &mut [T], loaded: Vec<(usize, T)>) {
    loaded.into_iter().for_each(|(position, answer)| answers[position] = answer);
}
