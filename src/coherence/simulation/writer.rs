//! Write transactions, which note their changes as the second level does.

use std::sync::Arc;

use super::database::{Committing, Transaction};
use super::history::Write;
use super::process::Process;
use super::table::{ID, Key, NAME, Row, TABLE, TEAM, keys_of, select};
use crate::change_log::Reason;
use crate::coherence::{Changes, WriteThrough};

impl Process {
    /// Writes a row once or twice, or two rows. Returns their entries if the commit succeeded.
    pub(super) async fn write(&self) -> Option<Vec<Key>> {
        let (world, cluster) = (&self.host.world, &self.cluster);
        self.host.awake().await;
        let (faulty, incarnation) = (world.is_faulty(), world.database.server.lock().incarnation);
        if incarnation == 0 && world.chance(world.plan.restart_before_write) {
            trace!(world, "the database restarts");
            world.database.server.lock().restart();
        }
        let mut transaction = Transaction::begin(&self.host);
        if world.plan.blocks_control {
            transaction.locks.push(world.database.write_lock.clone().lock_owned().await);
        }
        let statements = 1 + usize::from(world.chance(0.2));
        let mut ids: Vec<_> =
            (0..statements).map(|_| world.below(world.plan.rows.into())).collect();
        // In order, so that transactions cannot deadlock.
        ids.sort_unstable();
        let (mut changes, mut keys) = (Changes::default(), Vec::new());
        for id in ids {
            let (old, new) = self.update(&mut transaction, id).await;
            self.note(&mut changes, old, new);
            keys.extend(old.into_iter().chain(new).flat_map(keys_of));
            world.delay(world.plan.slow_write / 2.0).await;
        }
        // It may have waited for a late commit's locks, and would cover up what that left stale.
        if faulty && !world.is_faulty() {
            return None;
        }
        keys.sort_unstable();
        keys.dedup();

        self.host.awake().await;
        let (id, writer_died) = (transaction.id, self.host.dead.clone());
        trace!(world, "p{} commits t{id}: {:?}", self.host.id, transaction.written);
        let write = Arc::new(Write { id, keys: keys.clone(), began: world.now(), writer_died });
        let _closing_waits = cluster.tasks.tracker.token();
        let outcome = self.invalidator.commit(changes, Committing(transaction, write)).await;
        let visible = outcome.inspect_err(|error| trace!(world, "t{id} fails: {error}")).ok()?;
        cluster.env.sleep_until(visible).await;
        trace!(world, "t{id} is acknowledged");
        world.count("commit");
        if !world.history.lock().acknowledge(id) {
            world.fail(format!("t{id} was acknowledged without having landed"));
        }
        Some(keys)
    }

    /// Inserts, changes or deletes a row, and returns it as it was and as it is.
    async fn update(&self, transaction: &mut Transaction, id: usize) -> (Option<Row>, Option<Row>) {
        let (world, database) = (&self.host.world, &self.host.world.database);
        if !transaction.written.contains_key(&id) {
            transaction.locks.push(database.row_locks[id].clone().lock_owned().await);
        }
        let rows = world.history.lock().rows();
        let old = transaction.written.get(&id).copied().unwrap_or(rows[id]);
        let mut name = old.map(|row| row[NAME]);
        if old.is_none() || world.chance(0.2) {
            let mut names = (0..=world.plan.rows).filter(|&n| select(&rows, (NAME, n)).is_empty());
            let free = names.find_map(|name| {
                Some((name, database.name_locks[usize::from(name)].clone().try_lock_owned().ok()?))
            });
            if let Some((free, lock)) = free {
                name = Some(free);
                transaction.locks.push(lock);
            }
        }
        let team = match old {
            Some(row) if !world.chance(0.2) => row[TEAM],
            _ => world.below(2) as u8,
        };
        let [high, low] = database.server.lock().next_id().to_be_bytes();
        let new =
            name.filter(|_| !world.chance(0.08)).map(|name| [id as u8, name, team, high, low]);
        transaction.written.insert(id, new);
        (old, new)
    }

    fn note(&self, changes: &mut Changes, old: Option<Row>, new: Option<Row>) {
        let (world, schema) = (&self.host.world, &self.host.world.schema);
        if world.chance(world.plan.table_wide) {
            return changes.write_all(TABLE, Reason::Declared);
        }
        let mut captured = self.cluster.view().indexes_of(TABLE).to_vec();
        captured.retain(|index| !index.columns.is_empty());
        changes.write(TABLE, &captured);
        for index in [ID, NAME, TEAM] {
            let id = schema.indexes[index].id;
            if captured.iter().all(|spec| spec.id != id) {
                continue;
            }
            let key = |row: Row| schema.key((index, row[index])).to_owned();
            if let Some(row) = old {
                changes.touch(TABLE, key(row), None);
            }
            if let Some(row) = new {
                let fresh = (index != TEAM && self.indexes.contains(&index)).then(|| {
                    WriteThrough { index: id, payload: schema.encode(&[row]), ttl: world.plan.ttl }
                });
                changes.touch(TABLE, key(row), fresh);
            }
        }
    }
}
