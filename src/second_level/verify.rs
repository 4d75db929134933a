//! Compares a sample of hits with the database, to find writers that go around the library.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::load::{EntryLoader, Requester};
use super::plan::Entries;
use crate::Result;
use crate::cluster::Cluster;
use crate::coherence::{Changes, EntryResult, Loaded, Loader, verify};
use crate::database::Adapter;
use crate::engine::{Engine, Mismatch, Registered};
use crate::observe::{Served, names};

const MAX_SUSPECTS: usize = 256;

/// Starts a check of this `share` of the hits, as far as the verifier has room for them.
#[inline]
pub(super) fn sample<DB: Adapter>(
    engine: &Arc<Engine<DB>>,
    registered: &Arc<Registered>,
    entries: &Entries,
    answers: &[EntryResult],
    share: f64,
) {
    for (position, answer) in answers.iter().enumerate() {
        if let EntryResult { served: Served::Hit, loaded: Loaded::Rows(cached) } = answer
            && fastrand::f64() < share
            && let Ok(permit) = engine.verifying.clone().try_acquire_owned()
        {
            let (shared, registered, cached) = (engine.clone(), registered.clone(), cached.clone());
            let entry = entries.part(position..position + 1);
            engine.cluster.tasks.spawn(async move {
                let check = check(&shared, &registered, &entry, cached, permit);
                if let Some(Err(error)) =
                    shared.cluster.tasks.stopped.run_until_cancelled(check).await
                {
                    tracing::debug!(%error, "verifying a hit");
                }
            });
        }
    }
}

async fn check<DB: Adapter>(
    engine: &Engine<DB>,
    registered: &Registered,
    entry: &Entries,
    cached: Bytes,
    permit: tokio::sync::OwnedSemaphorePermit,
) -> Result<()> {
    let (cluster, table) = (&engine.cluster, &registered.table);
    let meters = registered.meters(Some(entry.index));
    let stored = stored_digest(engine, registered, entry).await?;
    meters.counter(names::VERIFIED).add(1);
    let cached_digest = table.shape.digest(&cached);
    if stored.is_none() || stored == cached_digest {
        return Ok(());
    }
    // One confirmation for an entry at a time, and few in all.
    let Some(_suspect) = Suspect::new(engine, &entry.keys[0]) else { return Ok(()) };
    drop(permit);
    wait_for_commits(cluster).await;
    let _permit = engine.verifying.acquire().await;
    // Writes may change the rows and change them back, so equal values alone prove nothing.
    let (index, stored) = (&table.indexes[entry.index], stored_digest(engine, registered, entry));
    let stored = verify::while_unwritten(cluster, (&index.spec, &entry.keys[0]), &cached, stored);
    let stored = stored.await.transpose()?.flatten();
    if stored.is_none() || stored == cached_digest {
        return Ok(());
    }

    let mut changes = Changes::default();
    changes.write(&table.id, cluster.view().indexes_of(&table.id));
    changes.touch(&table.id, entry.keys[0].clone(), None);
    engine.invalidator.invalidate(changes).await?;
    meters.counter(names::MISMATCHES).add(1);
    let mismatch = Mismatch {
        table: table.id.clone(),
        index: table.column_names(index.fields),
        key: cluster.observer.secrets.load().mask(&entry.keys[0]).into_owned(),
    };
    tracing::warn!(table = mismatch.table, index = ?mismatch.index, "a cached entry differed from the database; does something write this table around the library?");
    if let Some(report) = &engine.on_mismatch {
        report(&mismatch);
    }
    Ok(())
}

/// A commit may have been under way when an entry differed from the database. Within a lease it
/// drops that entry or its epoch.
pub(crate) async fn wait_for_commits(cluster: &Cluster) {
    tokio::time::sleep(cluster.view().lease() * 3 / 2).await;
}

struct Suspect<'a>(&'a Mutex<HashSet<String>>, &'a str);

impl<'a> Suspect<'a> {
    fn new<DB: Adapter>(engine: &'a Engine<DB>, key: &'a str) -> Option<Self> {
        let mut suspects = engine.suspects.lock();
        (suspects.len() < MAX_SUSPECTS && suspects.insert(key.to_owned()))
            .then(|| Self(&engine.suspects, key))
    }
}

impl Drop for Suspect<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(self.1);
    }
}

async fn stored_digest<DB: Adapter>(
    engine: &Engine<DB>,
    registered: &Registered,
    entry: &Entries,
) -> Result<Option<u128>> {
    let mut loader = EntryLoader::new(engine, registered, entry, Requester::Verifier);
    Ok(match loader.load(&[0]).await?.pop() {
        Some(Loaded::Rows(payload)) => registered.table.shape.digest(&payload),
        Some(Loaded::TooLarge) => Some(u128::MAX),
        _ => None,
    })
}
