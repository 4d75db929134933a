//! Placing and releasing a writer's marks on the cache servers.

use std::collections::BTreeSet;
use std::time::Duration;

use super::changes::{Changes, Fresh};
use super::entry::{self, Log};
use super::node::Node;
use super::send::Purpose;
use super::state::Health;
use super::view::View;
use crate::observe::names;
use crate::store::{Op, Reply, Token};

/// How long a writer that died keeps an entry from being filled.
pub(super) const MARK_TTL: Duration = Duration::from_secs(10);

/// A mark that overlapping writers have grown past this many records is rewritten.
const COMPACT_ABOVE: usize = 16;

/// One entry on one server.
struct Target<'a> {
    table: &'a str,
    server: usize,
    key: String,
    /// The row to write through and its stamp, if this is where the entry is read.
    fresh: Option<(&'a Fresh, u64)>,
}

/// The marks that their writer holds alone, by server name and key.
#[derive(Default)]
pub(super) struct Sole(foldhash::HashMap<(String, String), Held>);

struct Held {
    token: Token,
    /// What takes the mark's place if the transaction commits.
    value: Option<(Vec<u8>, Duration)>,
}

impl Sole {
    pub(super) fn rolled_back(mut self) -> Self {
        self.0.values_mut().for_each(|held| held.value = None);
        self
    }
}

/// The servers that a mark or a release did not reach, as positions in [`View::servers`](super::view::Layout::servers).
pub(super) type Unreached = BTreeSet<usize>;

fn targets<'a>(view: &View, changes: &'a Changes) -> Vec<Target<'a>> {
    let mut targets = Vec::new();
    let tables = changes.tables.iter();
    let entries = tables.flat_map(|(name, table)| table.entries.iter().map(move |it| (name, it)));
    for (table, (key, fresh)) in entries {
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
            if view.servers[server].health != Health::Fenced {
                targets.push(Target { table, server, key: view.entry_key(key), fresh });
            }
        }
    }
    targets
}

impl Node {
    pub(super) async fn mark(
        &self,
        view: &View,
        writer: u64,
        changes: &Changes,
    ) -> (Sole, Unreached) {
        let (mut sole, mut unreached) = (Sole::default(), Unreached::default());
        let targets = targets(view, changes);
        let now_ms = view.shared_ms(self.env.now());
        let record = &entry::hold(writer, now_ms + MARK_TTL.as_millis() as u64);
        let marks: Vec<_> = targets
            .iter()
            .map(|t| (t.server, Op::Append { key: &t.key, record, ttl: MARK_TTL }))
            .collect();
        let replies = view.send_each(Purpose::Mark, marks).await;
        for (target, reply) in targets.into_iter().zip(replies) {
            match reply {
                Ok(Reply::Found(bytes, token)) => {
                    let Some(log) =
                        Log::parse(&bytes, now_ms).filter(|log| log.is_held_only_by(writer))
                    else {
                        continue;
                    };
                    // Stamped now: an epoch that is renewed from here on may be for a write that
                    // this row does not show.
                    let row = target
                        .fresh
                        .map(|(fresh, stamp)| (entry::value(stamp, &fresh.payload), fresh.ttl));
                    let note = log.too_large_until.map(|until| {
                        (entry::too_large(until), Duration::from_millis(until - now_ms))
                    });
                    let name = view.servers[target.server].name.clone();
                    sole.0.insert((name, target.key), Held { token, value: row.or(note) });
                }
                Ok(Reply::Missing) => {}
                _ => drop(unreached.insert(target.server)),
            }
        }
        (sole, unreached)
    }

    /// Leaves none of the entries with an older value or lease, whatever became of their marks.
    pub(super) async fn release(
        &self,
        view: &View,
        writer: u64,
        changes: &Changes,
        mut sole: Sole,
    ) -> Unreached {
        let mut unreached = Unreached::default();
        let (mut pending, targets) = (Vec::new(), targets(view, changes));
        for alike in targets.chunk_by(|a, b| a.table == b.table) {
            self.observer.counter(names::INVALIDATIONS, [alike[0].table]).add(alike.len());
        }
        for Target { server, key, .. } in targets {
            let name = (view.servers[server].name.clone(), key);
            let held = sole.0.remove(&name);
            pending.push((server, name.1, held));
        }

        let (record, now_ms) = (&entry::release(writer), view.shared_ms(self.env.now()));
        let mut overgrown = Vec::new();
        while !pending.is_empty() {
            let ops = pending.iter().map(|(server, key, held)| match held {
                Some(Held { token, value: Some((value, ttl)) }) => {
                    (*server, Op::Swap { key, token, value, ttl: Some(*ttl) })
                }
                Some(Held { token, value: None }) => (*server, Op::DeleteIf { key, token }),
                None => (*server, Op::Append { key, record, ttl: MARK_TTL }),
            });
            let replies = view.send_each(Purpose::Release, ops.collect()).await;
            for ((server, key, held), reply) in
                std::mem::take(&mut pending).into_iter().zip(replies)
            {
                match (reply, held) {
                    (Ok(Reply::Stored(_) | Reply::Deleted), _) | (Ok(Reply::Missing), None) => {}
                    // Someone touched the mark, or it vanished and the entry may have been filled.
                    (Ok(_), Some(_)) => pending.push((server, key, None)),
                    (Ok(Reply::Found(bytes, token)), None) => {
                        let log =
                            Log::parse(&bytes, now_ms).filter(|log| log.records > COMPACT_ABOVE);
                        overgrown
                            .extend(log.map(|log| (server, key, token, log.compacted(writer))));
                    }
                    _ => drop(unreached.insert(server)),
                }
            }
        }
        // Tried once: if another writer gets there first, its own release tries again.
        let compactions = overgrown.iter().map(|(server, key, token, value)| {
            (*server, Op::Swap { key, token, value, ttl: Some(MARK_TTL) })
        });
        view.send_each(Purpose::Release, compactions.collect()).await;
        unreached
    }
}
