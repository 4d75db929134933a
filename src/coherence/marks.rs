//! Placing and releasing a writer's marks on the cache servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::changes::{Changes, WriteThrough};
use super::entry::{self, Log};
use crate::cluster::{Cluster, Health, Layout, View};
use crate::ids::{Stamp, WriterId};
use crate::observe::names;
use crate::routing::Purpose;
use crate::store::{Op, Reply, Token};

/// How long a writer that died keeps an entry from being filled.
pub(super) const MARK_TTL: Duration = Duration::from_secs(10);

/// A mark that overlapping writers have grown past this many records is rewritten.
const COMPACT_ABOVE: usize = 16;

/// One entry on one server.
struct Target {
    server: usize,
    key: String,
    /// Set while the writer holds the entry's mark alone.
    sole: Option<SoleMark>,
}

struct SoleMark {
    token: Token,
    /// What takes the mark's place if the transaction commits.
    value: Option<(Vec<u8>, Duration)>,
}

/// A writer's entries, as one layout places them.
#[derive(Default)]
pub(super) struct Marks {
    layout: Option<Arc<Layout>>,
    targets: Vec<Target>,
}

impl Marks {
    /// So that releasing them writes nothing through.
    pub(super) fn without_rows(mut self) -> Self {
        self.targets.iter_mut().flat_map(|it| &mut it.sole).for_each(|sole| sole.value = None);
        self
    }

    /// The entries as `view` places them, with the marks that are on the same servers there.
    fn under(self, view: &View, changes: &Changes) -> Vec<Target> {
        let mut sole = foldhash::HashMap::default();
        match &self.layout {
            Some(layout) if Arc::ptr_eq(layout, &view.layout) => return self.targets,
            Some(layout) => sole.extend(self.targets.into_iter().filter_map(|target| {
                Some(((&layout.servers[target.server].name, target.key), target.sole?))
            })),
            None => {}
        }
        let carry = |(Target { server, key, .. }, _)| {
            let name = (&view.servers[server].name, key);
            Target { server, sole: sole.remove(&name), key: name.1 }
        };
        targets(view, changes).into_iter().map(carry).collect()
    }
}

/// The servers that a mark or a release did not reach, and why.
pub(super) type Unreached = BTreeMap<usize, String>;

/// Each with the row to write through and its stamp, if that is where the entry is read.
fn targets<'a>(
    view: &View,
    changes: &'a Changes,
) -> Vec<(Target, Option<(&'a WriteThrough, Stamp)>)> {
    let mut targets = Vec::with_capacity(changes.entries());
    for (key, fresh) in changes.tables.values().flat_map(|table| &table.entries) {
        let fresh =
            fresh.as_ref().filter(|fresh| changes.trusts_rows() && entry::fits(&fresh.payload));
        let fresh =
            fresh.and_then(|fresh| Some((fresh, view.readable(view.index(fresh.index)?, key)?.1)));
        let read = view.place(key).map(|place| place.server);
        let other =
            view.other_place(key).map(|place| place.server).filter(|&other| Some(other) != read);
        for (server, fresh) in
            [read.map(|read| (read, fresh)), other.map(|other| (other, None))].into_iter().flatten()
        {
            if view.health(server) != Health::Fenced {
                targets.push((Target { server, key: view.entry_key(key), sole: None }, fresh));
            }
        }
    }
    targets
}

pub(super) async fn mark(
    cluster: &Cluster,
    view: &View,
    writer: WriterId,
    changes: &Changes,
) -> (Marks, Unreached) {
    let mut failed = Vec::new();
    let targets = targets(view, changes);
    let now_ms = view.shared_ms(cluster.env.now());
    let record = &entry::hold(writer, now_ms + MARK_TTL.as_millis() as u64);
    let marks: Vec<_> = targets
        .iter()
        .map(|(t, _)| (t.server, Op::Append { key: &t.key, record, ttl: MARK_TTL }))
        .collect();
    let replies = view.send_each(Purpose::Mark, marks).await;
    let targets = targets.into_iter().zip(replies).map(|((mut target, fresh), reply)| {
        match reply {
            Ok(Reply::Found(bytes, token)) => {
                let log = Log::parse(&bytes, now_ms).filter(|log| log.is_held_only_by(writer));
                target.sole = log.map(|log| {
                    // Stamped now: an epoch that is renewed from here on may be for a write
                    // that this row does not show.
                    let row = fresh
                        .map(|(fresh, stamp)| (entry::value(stamp, &fresh.payload), fresh.ttl));
                    let note = log.too_large_until.map(|until| {
                        (entry::too_large(until), Duration::from_millis(until - now_ms))
                    });
                    SoleMark { token, value: row.or(note) }
                });
            }
            Ok(Reply::Missing) => {}
            _ => failed.push((target.server, target.key.clone())),
        }
        target
    });
    let marks = Marks { layout: Some(view.layout.clone()), targets: targets.collect() };
    (marks, append_again(view, Purpose::Mark, record, &failed).await)
}

/// Leaves none of the entries with an older value or lease, whatever became of their marks.
pub(super) async fn release(
    cluster: &Cluster,
    view: &View,
    writer: WriterId,
    changes: &Changes,
    marks: Marks,
) -> Unreached {
    let (mut pending, mut failed) = (marks.under(view, changes), Vec::new());
    if let Some(member) = cluster.member.as_ref().filter(|_| changes.entries() > 0) {
        *member.last_write.lock() = Some(cluster.env.now());
    }
    for (name, table) in changes.tables.iter().filter(|it| !it.1.entries.is_empty()) {
        cluster.observer.counter(names::INVALIDATIONS, [name]).add(table.entries.len());
    }

    let (record, now_ms) = (&entry::release(writer), view.shared_ms(cluster.env.now()));
    let mut overgrown = Vec::new();
    while !pending.is_empty() {
        let ops = pending.iter().map(|Target { server, key, sole }| match sole {
            Some(SoleMark { token, value }) => {
                let item = value.as_ref().map(|(value, ttl)| (&**value, *ttl));
                (*server, Op::compare_and_set(key, Some(token), item))
            }
            None => (*server, Op::Append { key, record, ttl: MARK_TTL }),
        });
        let replies = view.send_each(Purpose::Release, ops.collect()).await;
        for (Target { server, key, sole }, reply) in
            std::mem::take(&mut pending).into_iter().zip(replies)
        {
            match (reply, sole) {
                (Ok(Reply::Stored(_) | Reply::Deleted), _) | (Ok(Reply::Missing), None) => {}
                // Someone touched the mark, or it vanished and the entry may have been filled.
                (Ok(_), Some(_)) => pending.push(Target { server, key, sole: None }),
                (Ok(Reply::Found(bytes, token)), None) => {
                    let log = Log::parse(&bytes, now_ms).filter(|log| log.records > COMPACT_ABOVE);
                    overgrown.extend(log.map(|log| (server, key, token, log.compacted(writer))));
                }
                _ => failed.push((server, key)),
            }
        }
    }
    // Tried once: if another writer gets there first, its own release tries again.
    let compactions = overgrown.iter().map(|(server, key, token, value)| {
        (*server, Op::Swap { key, token, value, ttl: Some(MARK_TTL) })
    });
    view.send_each(Purpose::Release, compactions.collect()).await;
    append_again(view, Purpose::Release, record, &failed).await
}

/// A second try before a fence, since the first may have failed only because this process stalled.
/// The first may yet land, so no token from the second is used.
async fn append_again(
    view: &View,
    purpose: Purpose,
    record: &[u8],
    entries: &[(usize, String)],
) -> Unreached {
    let appends =
        entries.iter().map(|(server, key)| (*server, Op::Append { key, record, ttl: MARK_TTL }));
    let replies = view.send_each(purpose, appends.collect()).await;
    let failures = entries.iter().zip(replies).filter_map(|((server, _), reply)| match reply {
        Ok(Reply::Found(..) | Reply::Missing) => None,
        Ok(Reply::Failed(cause)) => Some((*server, cause)),
        Ok(_) => Some((*server, "the server would not append".to_owned())),
        Err(error) => Some((*server, error.to_string())),
    });
    failures.collect()
}
