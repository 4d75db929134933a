//! What a transaction does to rows, whoever runs it.

use super::database::Transaction;
use super::table::{NAME, Row, TEAM, keys_of, select};

impl Transaction {
    /// One row once or twice, or two rows, and `extra` more.
    pub(super) fn choose_rows(&self, extra: usize) -> Vec<usize> {
        let world = &self.host.world;
        let statements = 1 + usize::from(world.chance(0.2)) + extra;
        let mut ids: Vec<_> =
            (0..statements).map(|_| world.below(world.plan.rows.into())).collect();
        // In order, so that transactions cannot deadlock.
        ids.sort_unstable();
        ids
    }

    /// Inserts, changes or deletes a row, and returns it as it was and as it is.
    pub(super) async fn update(&mut self, id: usize) -> (Option<Row>, Option<Row>) {
        let (world, database) = (&self.host.world, &self.host.world.database);
        if !self.written.contains_key(&id) {
            self.locks.push(database.row_locks[id].clone().lock_owned().await);
        }
        let rows = world.history.lock().rows();
        let old = self.written.get(&id).copied().unwrap_or(rows[id]);
        let mut name = old.map(|row| row[NAME]);
        if old.is_none() || world.chance(0.2) {
            let mut names = (0..=world.plan.rows).filter(|&n| select(&rows, (NAME, n)).is_empty());
            let free = names.find_map(|name| {
                Some((name, database.name_locks[usize::from(name)].clone().try_lock_owned().ok()?))
            });
            if let Some((free, lock)) = free {
                name = Some(free);
                self.locks.push(lock);
            }
        }
        let team = match old {
            Some(row) if !world.chance(0.2) => row[TEAM],
            _ => world.below(2) as u8,
        };
        let [high, low] = database.server.lock().next_id().to_be_bytes();
        let new =
            name.filter(|_| !world.chance(0.08)).map(|name| [id as u8, name, team, high, low]);
        self.written.insert(id, new);
        self.keys.extend(old.into_iter().chain(new).flat_map(keys_of));
        self.record(old, new);
        (old, new)
    }
}
