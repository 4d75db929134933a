//! The calls that load what the cache lacks.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join};
use tracing::Span;

use super::load::{BatchLoad, BoxError, KeyToLoad, failed};
use super::local_tier::LoadResult;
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

/// Keys that are not settled in the cache, and where their answers go.
struct Unanswered<K: Key + ?Sized, V> {
    positions: Vec<usize>,
    keys: Vec<K::Owned>,
    wanted: Vec<KeyToLoad<V>>,
}

impl<K: Key + ?Sized, V> Unanswered<K, V> {
    fn new() -> Self {
        Self { positions: Vec::new(), keys: Vec::new(), wanted: Vec::new() }
    }
}

impl<K: Key + ?Sized, V: Send + Sync + 'static> Keyspace<K, V> {
    fn wanted(&self, key: &K, old: Option<Record<V>>, vacant: bool) -> KeyToLoad<V> {
        let vacant = vacant && old.is_none();
        KeyToLoad { key: key.text().into_owned(), tags: self.tags_of(key), old, vacant }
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
                    let load = load.take();
                    async move {
                        Ok(vec![Some(
                            load.ok_or_else(|| failed("it was called twice"))?()
                                .await
                                .map_err(failed)?,
                        )])
                    }
                };
                let load = async {
                    self.tiers.load(&[self.wanted(key, old, vacant)], false, source).await
                };
                Box::pin(trace.run(Span::none(), load)).await?.pop().transpose()?.flatten()
            }
        };
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "another loader found nothing for the key")
        })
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
            let (mut answers, open, _) = self.answer_from_cache(keys, false).await?;
            let keys = &open.keys;
            let source = |positions: Vec<usize>| {
                load(copies::<K>(keys, &positions))
                    .map(move |found| Ok(aligned::<K, V>(keys, &positions, found.map_err(failed)?)))
            };
            place(
                &mut answers,
                &open.positions,
                self.tiers.load(&open.wanted, false, source).await?,
            )?;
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
                return Err(Error::new(
                    ErrorKind::Usage,
                    "the keyspace has no loader; add one, or use get_or_load",
                ));
            }
            let (mut answers, absent, old) = self.answer_from_cache(keys, true).await?;
            let positions = old.positions.clone();
            let waits =
                positions.iter().any(|&at| answers[at].as_ref().is_some_and(Cached::is_stale));
            let soft = if waits { self.tiers.settings.soft_timeout } else { Duration::ZERO };
            let refreshed = async {
                if positions.is_empty() {
                    return None;
                }
                if soft.is_zero() {
                    self.tiers.background.spawn(self.owned_load(old, false, Arc::default()));
                    return None;
                }
                tokio::time::timeout(soft, self.lasting_load(old)).await.ok()
            };
            let lacking = absent.positions.clone();
            let (loaded, refreshed) = join(self.lasting_load(absent), refreshed).await;
            place(&mut answers, &lacking, loaded?)?;
            place(&mut answers, &positions, refreshed.transpose()?.unwrap_or_default())?;
            Ok(answers)
        })
    }

    fn owned_load(
        &self,
        open: Unanswered<K, V>,
        patient: bool,
        leading: Arc<AtomicBool>,
    ) -> BoxFuture<'static, Result<Vec<LoadResult<V>>>> {
        let this = self.clone();
        Box::pin(async move {
            this.tiers.load_showing(&open.wanted, patient, this.chain(&open.keys), &leading).await
        })
    }

    /// A load that is not cancelled with its caller.
    async fn lasting_load(&self, open: Unanswered<K, V>) -> Result<Vec<LoadResult<V>>> {
        if open.wanted.is_empty() {
            return Ok(Vec::new());
        }
        let leading = Arc::<AtomicBool>::default();
        self.tiers.background.outlive(self.owned_load(open, true, leading.clone()), &leading).await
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
                let adds: Vec<_> = batch
                    .into_iter()
                    .map(|(key, value)| async move { self.add(key.borrow(), value).await })
                    .collect();
                added += futures_util::future::try_join_all(adds)
                    .await?
                    .into_iter()
                    .filter(|&added| added)
                    .count();
            }
            Ok(added)
        };
        tokio::time::timeout(timeout, warm).await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Load, "warming up did not finish in time"))
        })
    }

    /// Answers from the cache, and lists the keys to load now and, if `background`, those to refresh.
    async fn answer_from_cache(
        &self,
        keys: Vec<K::Owned>,
        background: bool,
    ) -> Result<Sorted<K, V>> {
        let Lookup { records, vacant } = {
            let texts: Vec<_> = keys.iter().map(|key| key.borrow().text()).collect();
            self.tiers
                .look(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), Accept::Copies)
                .await?
        };
        let (now, mut answers, mut absent, mut old) =
            (self.tiers.now(), Vec::new(), Unanswered::new(), Unanswered::new());
        for (position, (key, record)) in keys.into_iter().zip(records).enumerate() {
            let usable =
                record.as_ref().filter(|record| background || self.tiers.is_settled(record, now));
            answers.push(usable.and_then(|record| self.tiers.answer(record, now)));
            let under_way = || {
                self.tiers.settings.soft_timeout.is_zero()
                    && self.tiers.local_tier.is_loading(&key.borrow().text())
            };
            let list = match usable {
                Some(record) if self.tiers.is_settled(record, now) || under_way() => continue,
                Some(_) => &mut old,
                None => &mut absent,
            };
            list.wanted.push(self.wanted(key.borrow(), record, vacant));
            list.positions.push(position);
            list.keys.push(key);
        }
        Ok((answers, absent, old))
    }

    /// Asks each loader for the keys that those before it lacked.
    fn chain<'a>(&'a self, keys: &'a [K::Owned]) -> impl BatchLoad<V> + 'a {
        move |positions: Vec<usize>| async move {
            let mut values: Vec<Option<V>> = positions.iter().map(|_| None).collect();
            for loader in &*self.loaders {
                let lacking: Vec<_> = positions
                    .iter()
                    .zip(&values)
                    .filter(|(_, value)| value.is_none())
                    .map(|(&at, _)| at)
                    .collect();
                if lacking.is_empty() {
                    break;
                }
                let found =
                    aligned::<K, V>(keys, &lacking, loader.0(copies::<K>(keys, &lacking)).await?);
                values
                    .iter_mut()
                    .filter(|value| value.is_none())
                    .zip(found)
                    .for_each(|(value, found)| *value = found);
            }
            Ok(values)
        }
    }
}

type Sorted<K, V> = (Vec<Option<Cached<V>>>, Unanswered<K, V>, Unanswered<K, V>);

fn place<V>(
    answers: &mut [Option<Cached<V>>],
    positions: &[usize],
    loaded: Vec<LoadResult<V>>,
) -> Result<()> {
    positions
        .iter()
        .zip(loaded)
        .try_for_each(|(&position, answer)| answer.map(|answer| answers[position] = answer))
}
