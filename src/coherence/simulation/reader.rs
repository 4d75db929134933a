//! Reads, each of which is held against the history.

use futures_util::future::join_all;

use super::database::broken;
use super::process::{Host, Process};
use super::table::{Key, MAX_ROWS, Row, Rows, WHOLE, select};
use crate::Result;
use crate::coherence::{Coldness, Loaded, Loader, Lookup, Ttl};
use crate::routing::Accept;

/// The committed rows at some moment during the call.
async fn query(host: &Host) -> Result<Rows> {
    let world = &host.world;
    host.awake().await;
    world.delay(world.plan.slow_load / 4.0).await;
    let rows = world.history.lock().rows();
    trace!(world, "p{} loads {rows:?}", host.id);
    world.delay(world.plan.slow_load).await;
    world.delay(0.0).await;
    host.awake().await;
    if world.chance(world.plan.cancellation / 4.0) { Err(broken()) } else { Ok(rows) }
}

struct Load<'a> {
    host: &'a Host,
    keys: &'a [Key],
    asked: Vec<usize>,
}

impl Loader for Load<'_> {
    async fn load(&mut self, positions: &[usize]) -> Result<Vec<Loaded>> {
        self.asked.extend(positions);
        let rows = query(self.host).await?;
        let entry = |&position: &usize| match select(&rows, self.keys[position]) {
            rows if rows.len() == MAX_ROWS => Loaded::TooLarge,
            rows => Loaded::Rows(self.host.world.schema.encode(&rows)),
        };
        Ok(positions.iter().map(entry).collect())
    }
}

impl Process {
    /// Reads entries of one index, and returns whether the database was spared.
    pub(super) async fn read(&self, keys: &[Key]) -> bool {
        let (world, index) = (&self.host.world, keys[0].0);
        self.host.awake().await;
        let floors: Vec<_> =
            keys.iter().map(|&key| world.history.lock().floor(key, world.now())).collect();
        let names: Vec<_> = keys.iter().map(|&key| world.schema.key(key).to_owned()).collect();
        trace!(world, "p{} asks for {names:?}", self.host.id);
        if index == WHOLE {
            return self.read_whole(floors[0]).await.unwrap_or(false);
        }
        let lookup = Lookup {
            index: world.schema.indexes[index].id,
            keys: &names,
            shape: &world.schema.shape,
            ttl: Ttl { base: world.plan.ttl, jitter: 0.1 },
            accept: world.pick(&[Accept::Latest, Accept::Copies]),
            coldness: &Coldness::new(world.chance(0.2)),
            meters: &self.meters,
        };
        let mut load = Load { host: &self.host, keys, asked: Vec::new() };
        let Ok(answers) = self.entries.read(&self.cluster.view(), &lookup, &mut load).await else {
            return false;
        };
        for (position, answer) in answers.iter().enumerate() {
            let source = match &answer.loaded {
                _ if answer.served == crate::observe::Served::Hit => "hit",
                _ if load.asked.contains(&position) => "load",
                Loaded::TooLarge => "too large",
                _ => "shared load",
            };
            match &answer.loaded {
                Loaded::Rows(rows) => {
                    self.check(keys[position], floors[position], source, world.schema.decode(rows));
                }
                Loaded::TooLarge => {}
                Loaded::Incomplete => world.fail(format!("no answer for {}", names[position])),
            }
        }
        load.asked.is_empty()
    }

    /// As the first level does: a copy is good while the view shows its stamp.
    async fn read_whole(&self, floor: usize) -> Result<bool> {
        let view = self.cluster.valid_view().await?;
        let index = self.host.world.schema.indexes[WHOLE].id;
        let Some(stamp) = view.snapshot_stamp(index) else { return Ok(false) };
        if let Some((_, rows)) = self.snapshot.lock().as_ref().filter(|s| s.0 == stamp) {
            self.check((WHOLE, 0), floor, "first-level hit", rows);
            return Ok(true);
        }
        let rows = select(&query(&self.host).await?, (WHOLE, 0));
        *self.snapshot.lock() = Some((stamp, rows));
        Ok(false)
    }

    fn check(&self, key: Key, floor: usize, source: &'static str, rows: &[Row]) {
        let (world, process) = (&self.host.world, self.host.id);
        trace!(world, "p{process} gets {rows:?} for {} from a {source}", world.schema.key(key));
        if world.is_faulty() {
            world.count(source);
        }
        if let Some(fault) = world.history.lock().judge(key, floor, rows) {
            world.fail(format!("p{process}'s {source} of {} is {fault}", world.schema.key(key)));
        }
    }

    pub(super) fn keys(&self, index: usize) -> Vec<Key> {
        let values = self.host.world.schema.keys.get(index).map_or(1, Vec::len);
        (0..values as u8).map(|value| (index, value)).collect()
    }

    /// Reads one entry, perhaps for several callers at once, or all of an index's.
    pub(super) async fn read_any(&self) {
        let world = &self.host.world;
        let mut keys = self.keys(world.pick(&self.indexes));
        if world.chance(0.5) {
            keys = vec![world.pick(&keys)];
        }
        // The first of a crowd has sent its request before the others can share one.
        let readers = if keys.len() == 1 && world.chance(world.plan.crowds) { 3 } else { 1 };
        join_all((0..readers).map(|_| self.read_or_give_up(&keys))).await;
    }

    async fn read_or_give_up(&self, keys: &[Key]) {
        let world = &self.host.world;
        if world.chance(world.plan.cancellation) {
            let _ = tokio::time::timeout(world.up_to(world.plan.step), self.read(keys)).await;
        } else {
            self.read(keys).await;
        }
    }
}
