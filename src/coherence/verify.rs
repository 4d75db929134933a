//! Looks at entries for the verifiers. It fills nothing, counts nothing and fences no server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::entry::{self, Entry, FillLease, Log};
use crate::cluster::{Cluster, View};
use crate::ids::{IndexId, ProcessId, Stamp};
use crate::routing::Purpose;
use crate::schema::key::IndexSpec;
use crate::store::{Op, Reply, StoreError, Token};

/// How long a verifier that died keeps others from filling, beyond the time that its work may take.
const CHECK_TTL: Duration = Duration::from_secs(5);

/// An entry that a reader would be served now.
pub(crate) struct Hit {
    pub(crate) index: IndexId,
    pub(crate) key: String,
    pub(crate) payload: Bytes,
    stamp: Stamp,
    server: usize,
    entry_key: String,
    token: Token,
}

/// What a reader would be served for each key. Its stamp tells which index it belongs to.
pub(crate) async fn hits(
    cluster: &Cluster,
    view: &View,
    indexes: &[Arc<IndexSpec>],
    keys: &[&str],
) -> Vec<Result<Option<Hit>, StoreError>> {
    let readable = |spec: &IndexSpec, key| view.readable(view.index(spec.id)?, key);
    let located = keys.iter().enumerate().filter_map(|(at, &key)| {
        let (server, _) = indexes.iter().find_map(|spec| readable(spec, key))?;
        Some((at, server, view.entry_key(key)))
    });
    let located: Vec<_> = located.collect();
    let gets = located.iter().map(|(_, server, key)| (*server, Op::Get { key }));
    let replies = view.send_each(Purpose::Get, gets.collect()).await;

    let mut hits: Vec<_> = keys.iter().map(|_| Ok(None)).collect();
    for ((at, server, entry_key), reply) in located.into_iter().zip(replies) {
        let hit = |bytes: Bytes, token| {
            let entry = Log::parse(&bytes, view.shared_ms(cluster.env.now()))?.entry();
            let Entry::Value { stamp, payload } = entry else { return None };
            let spec = indexes.iter().find(|it| readable(it, keys[at]) == Some((server, stamp)))?;
            let (key, payload) = (keys[at].to_owned(), bytes.slice(payload));
            Some(Hit { index: spec.id, key, payload, stamp, server, entry_key, token })
        };
        hits[at] = reply.and_then(|reply| match reply {
            Reply::Found(bytes, token) => Ok(hit(bytes, token)),
            Reply::Failed(cause) => Err(StoreError::Unavailable(cause)),
            _ => Ok(None),
        });
    }
    hits
}

/// Swaps each hit for a fill lease, which any write through the library voids, and gives back those
/// that were still as they were read, without their payloads. The leases outlast `work`.
pub(crate) async fn lease(
    cluster: &Cluster,
    view: &View,
    hits: Vec<Hit>,
    work: Duration,
) -> Vec<Result<Option<Hit>, StoreError>> {
    // Under no process's id, so that this one's readers leave it alone too.
    let (process, ttl) = (ProcessId(cluster.env.random()), work + CHECK_TTL);
    let deadline_ms = view.shared_ms(cluster.env.now()) + ttl.as_millis() as u64;
    let value = &entry::lease(FillLease { process, deadline_ms, ..FillLease::default() });
    let swaps = hits.iter().map(|hit| {
        (hit.server, Op::Swap { key: &hit.entry_key, token: &hit.token, value, ttl: Some(ttl) })
    });
    let replies = view.send_each(Purpose::Lease, swaps.collect()).await;
    let leased = |(hit, reply): (Hit, Result<Reply, StoreError>)| match reply? {
        Reply::Stored(token) => Ok(Some(Hit { token, payload: Bytes::new(), ..hit })),
        Reply::Failed(cause) => Err(StoreError::Unavailable(cause)),
        _ => Ok(None),
    };
    hits.into_iter().zip(replies).map(leased).collect()
}

/// Ends leases that were taken in this view, and gives those that no write has voided. Their entries
/// are left absent.
pub(crate) async fn unwritten(
    cluster: &Cluster,
    view: &View,
    leased: Vec<Hit>,
) -> crate::Result<Vec<Hit>> {
    // A write that has yet to void a lease shows here, as a record, a new epoch or a fence.
    let latest = cluster.refresh().await?;
    let deletes =
        leased.iter().map(|it| (it.server, Op::DeleteIf { key: &it.entry_key, token: &it.token }));
    let replies = view.send_each(Purpose::Fill, deletes.collect()).await;
    let intact = |(hit, reply): (Hit, Result<Reply, StoreError>)| {
        let stamp = latest.readable(latest.index(hit.index)?, &hit.key)?.1;
        (matches!(reply, Ok(Reply::Deleted)) && stamp == hit.stamp).then_some(hit)
    };
    Ok(leased.into_iter().zip(replies).filter_map(intact).collect())
}

/// What `read` gives, if the entry holds `payload` and no write through the library comes before
/// `read` ends.
pub(crate) async fn while_unwritten<T>(
    cluster: &Cluster,
    (index, key): (&Arc<IndexSpec>, &str),
    payload: &[u8],
    read: impl Future<Output = T>,
) -> Option<T> {
    let view = Some(cluster.view()).filter(|view| view.is_valid(cluster.env.now()))?;
    let hit = hits(cluster, &view, std::slice::from_ref(index), &[key]).await.pop()?.ok()?;
    let hit = hit.filter(|hit| hit.payload == payload)?;
    let leased = lease(cluster, &view, vec![hit], Duration::ZERO).await.pop()?.ok()??;
    let result = read.await;
    unwritten(cluster, &view, vec![leased]).await.ok()?.pop().map(|_| result)
}
