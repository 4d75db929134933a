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

/// How long a verifier that died keeps others from filling.
const CHECK_TTL: Duration = Duration::from_secs(5);

/// An entry that a reader would be served now.
pub(crate) struct Hit {
    pub(crate) index: IndexId,
    pub(crate) payload: Bytes,
    stamp: Stamp,
    server: usize,
    key: String,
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
    for ((at, server, key), reply) in located.into_iter().zip(replies) {
        let hit = |bytes: Bytes, token| {
            let entry = Log::parse(&bytes, view.shared_ms(cluster.env.now()))?.entry();
            let Entry::Value { stamp, payload } = entry else { return None };
            let spec = indexes.iter().find(|it| readable(it, keys[at]) == Some((server, stamp)))?;
            Some(Hit { index: spec.id, payload: bytes.slice(payload), stamp, server, key, token })
        };
        hits[at] = reply.and_then(|reply| match reply {
            Reply::Found(bytes, token) => Ok(hit(bytes, token)),
            Reply::Failed(cause) => Err(StoreError::Unavailable(cause)),
            _ => Ok(None),
        });
    }
    hits
}

/// Deletes hits of this view, and counts those that are gone. One that a writer has touched since
/// is void already, and keeps its mark.
pub(crate) async fn evict(view: &View, hits: &[Hit]) -> usize {
    let deletes =
        hits.iter().map(|hit| (hit.server, Op::DeleteIf { key: &hit.key, token: &hit.token }));
    let replies = view.send_each(Purpose::Release, deletes.collect()).await;
    replies.iter().filter(|reply| matches!(reply, Ok(Reply::Deleted | Reply::Refused))).count()
}

/// What `read` gives, if the entry holds `payload` and no write through the library comes before
/// `read` ends. The entry is swapped for a fill lease, which any such write would void, and is then
/// left absent.
pub(crate) async fn while_unwritten<T>(
    cluster: &Cluster,
    (index, key): (&Arc<IndexSpec>, &str),
    payload: &[u8],
    read: impl Future<Output = T>,
) -> Option<T> {
    let view = Some(cluster.view()).filter(|view| view.is_valid(cluster.env.now()))?;
    let hit = hits(cluster, &view, std::slice::from_ref(index), &[key]).await.pop()?.ok()?;
    let hit = hit.filter(|hit| hit.payload == payload)?;
    let send = async |purpose, op: Op<'_>| view.send(purpose, &[hit.server], &[op]).await.pop();
    // Under no process's id, so that this one's readers leave it alone too.
    let process = ProcessId(cluster.env.random());
    let deadline_ms = view.shared_ms(cluster.env.now()) + CHECK_TTL.as_millis() as u64;
    let value = &entry::lease(FillLease { process, deadline_ms, ..FillLease::default() });
    let take = Op::Swap { key: &hit.key, token: &hit.token, value, ttl: Some(CHECK_TTL) };
    let Ok(Reply::Stored(token)) = &send(Purpose::Lease, take).await? else { return None };
    let result = read.await;
    let deleted = send(Purpose::Fill, Op::DeleteIf { key: &hit.key, token }).await?;
    deleted.ok().filter(|reply| *reply == Reply::Deleted)?;
    // A write that marks no entry has changed an epoch or set a fence by the time it commits.
    let latest = cluster.refresh().await.ok()?;
    let stamp = latest.readable(latest.index(index.id)?, key)?.1;
    (stamp == hit.stamp).then_some(result)
}
