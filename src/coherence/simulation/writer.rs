//! Write transactions, which note their changes as the second level does.

use std::sync::Arc;

use super::database::{Committing, Records, Transaction};
use super::process::Process;
use super::table::{ID, Key, NAME, Row, TABLE, TEAM};
use crate::change_log::Reason;
use crate::coherence::{Changes, WriteThrough};

impl Process {
    /// Writes a row once or twice, or two rows. Returns their entries if the commit succeeded.
    pub(super) async fn write(&self) -> Option<Vec<Key>> {
        let (world, cluster, log) = (&self.host.world, &self.cluster, &self.host.world.plan.log);
        self.host.awake().await;
        let (faulty, incarnation) = (world.is_faulty(), world.database.server.lock().incarnation);
        if incarnation == 0 && world.chance(world.plan.restart_before_write) {
            trace!(world, "the database restarts");
            world.database.server.lock().restart();
        }
        let mut transaction = Transaction::begin(&self.host).await;
        let has_trigger = world.chance(log.hidden_trigger);
        let (ids, mut changes) = (transaction.choose_rows(has_trigger.into()), Changes::default());
        for (position, &id) in ids.iter().enumerate() {
            let (old, new) = transaction.update(id).await;
            // The last change is the trigger's, of which only its record tells.
            if !has_trigger || position + 1 < ids.len() {
                self.note(&mut changes, old, new);
            }
            world.delay(world.plan.slow_write / 2.0).await;
        }
        // It may have waited for a late commit's locks, and would cover up what that left stale.
        if faulty && !world.is_faulty() {
            return None;
        }
        let records = match log.is_followed {
            false => Records::None,
            true if world.chance(log.leaves_records) => Records::Left,
            true => Records::Taken(cluster.clone()),
        };
        let leaves_records = matches!(records, Records::Left);
        if leaves_records {
            changes.distrust_rows();
        }
        if log.is_followed {
            changes.leave_to_log(&Arc::new([TABLE.to_owned()].into()));
        }

        self.host.awake().await;
        let (id, write) = (transaction.id, transaction.to_write());
        trace!(world, "p{} commits t{id}: {:?}", self.host.id, transaction.written);
        let keys = write.keys.clone();
        let _closing_waits = cluster.tasks.tracker.token();
        let outcome =
            self.invalidator.commit(changes, Committing { transaction, write, records }).await;
        let mut visible =
            outcome.inspect_err(|error| trace!(world, "t{id} fails: {error}")).ok()?;
        if leaves_records {
            visible = visible.max(self.invalidator.sync().await);
            world.count("commit that syncs");
        }
        if has_trigger {
            world.count("hidden trigger");
        }
        cluster.env.sleep_until(visible).await;
        trace!(world, "t{id} is acknowledged");
        world.count("commit");
        if !world.history.lock().acknowledge(id) {
            world.fail(format!("t{id} was acknowledged without having landed"));
        }
        Some(keys)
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
