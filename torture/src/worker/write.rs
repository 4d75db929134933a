//! The writes of the workload. Even ids hold counters; odd ones are deleted and inserted.

use std::cell::Cell;

use rapidash::{ErrorKind, Result, Transaction, Writes};

use super::{Worker, observe};
use crate::history::{Event, Index, Stamp, now};
use crate::hostile::TENANT;
use crate::tables::{Database, Item, NewChange, NewItem, keys, padding};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Increment,
    ChangeTeam,
    ChangeHandle,
    InsertOrDelete,
    TableWide,
    Unannounced,
}

#[derive(Clone, Copy)]
struct Write {
    kind: Kind,
    group: i64,
    id: i64,
}

impl<DB: Database> Worker<DB> {
    pub(super) async fn write(&self) -> Result<()> {
        let write = self.aim(match self.pick(0..1000) {
            0..450 => Kind::Increment,
            450..650 => Kind::ChangeTeam,
            650..800 => Kind::ChangeHandle,
            800..999 => Kind::InsertOrDelete,
            // Rare, since it empties the cache, and with it whatever was stale.
            _ => Kind::TableWide,
        });
        let roll_back = self.pick(0..8) == 0;
        let outcome =
            if roll_back { self.roll_back(write).await } else { self.commit(write).await };
        match outcome {
            // Rows compete for handles and ids on purpose.
            Err(error)
                if error.kind() == ErrorKind::UniqueViolation
                    && matches!(write.kind, Kind::ChangeHandle | Kind::InsertOrDelete) =>
            {
                Ok(())
            }
            Err(error) if roll_back && error.is_retryable() => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn write_unannounced(&self) -> Result<()> {
        self.commit(self.aim(Kind::Unannounced)).await
    }

    fn aim(&self, kind: Kind) -> Write {
        let group = self.pick_group();
        let id = match (kind, self.pick(keys(Index::Id, group))) {
            (Kind::Increment, id) => id & !1,
            (Kind::InsertOrDelete, id) => id | 1,
            (_, id) => id,
        };
        Write { kind, group, id }
    }

    pub(super) fn new_stamp(&self) -> Stamp {
        self.last_stamp.update(|stamp| stamp + 1);
        self.last_stamp.get()
    }

    async fn commit(&self, write: Write) -> Result<()> {
        let written = Cell::new(None);
        let attempt = async |transaction: &mut Transaction<DB>| -> Result<()> {
            let stamp = self.new_stamp();
            written.set(self.apply(transaction, write, stamp).await?.then_some(stamp));
            let increments = (write.kind == Kind::Increment).then_some(write.id);
            Event::Committing { stamp, at: now(), increments }.record();
            Ok(())
        };
        self.cache.transaction(attempt).await?;
        if let Some(stamp) = written.get() {
            Event::Acknowledged { stamp, at: now() }.record();
            // Now is when a late invalidation would show.
            Event::Read(observe(&self.cache, Index::Id, vec![write.id]).await?.0).record();
        }
        Ok(())
    }

    async fn roll_back(&self, write: Write) -> Result<()> {
        let mut transaction = self.cache.begin().await?;
        self.apply(&mut transaction, write, -self.new_stamp()).await?;
        // Reading its own writes must not fill the cache with them.
        for index in Index::ALL {
            observe(&mut transaction, index, keys(index, write.group).collect()).await?;
        }
        transaction.rollback().await
    }

    /// Returns whether there was anything to write.
    async fn apply(&self, tx: &mut Transaction<DB>, write: Write, stamp: Stamp) -> Result<bool> {
        let Write { kind, group, id } = write;
        match kind {
            Kind::TableWide => return restamp(tx, group, stamp, Writes::table::<Item>()).await,
            Kind::Unannounced => return restamp(tx, group, stamp, Writes::none()).await,
            _ => {}
        }
        let (read, mut found) = observe(&mut *tx, Index::Id, vec![id]).await?;
        Event::Read(read).record();
        let handle = self.pick(keys(Index::Handle, group));
        let team = self.pick(keys(Index::Team, group));
        let change = match (kind, found.pop()) {
            (Kind::InsertOrDelete, None) => {
                let new = NewItem { id, stamp, handle, team, counter: 0, padding: padding(group) };
                tx.insert(new).await?.change(false)
            }
            (Kind::InsertOrDelete, Some(item)) => {
                tx.delete_row(&item).await?;
                Item { stamp, ..item }.change(true)
            }
            (_, Some(mut item)) => {
                item.stamp = stamp;
                match kind {
                    Kind::ChangeTeam => item.team = team,
                    Kind::ChangeHandle => item.handle = handle,
                    _ => item.counter += 1,
                }
                tx.update(&mut item).await?;
                item.change(false)
            }
            (_, None) => return Ok(false),
        };
        record(tx, change).await?;
        Ok(true)
    }
}

/// Adds to the ledger, and checks that the transaction has its own task's tenant.
async fn record<DB: Database>(tx: &mut Transaction<DB>, change: NewChange) -> Result<()> {
    let (seen, own) = (tx.insert(change).await?.tenant, TENANT.try_with(|own| *own).ok());
    if seen != own {
        Event::Error(format!("a write of tenant {own:?} ran as {seen:?}")).record();
    }
    Ok(())
}

/// Writes a whole group with raw SQL, of which the library knows only `writes`.
async fn restamp<DB: Database>(
    tx: &mut Transaction<DB>,
    group: i64,
    stamp: Stamp,
    writes: Writes,
) -> Result<bool> {
    let ids = keys(Index::Id, group);
    let (first, last) = (ids.start, ids.end - 1);
    let sql = format!("UPDATE items SET stamp = {stamp} WHERE id BETWEEN {first} AND {last}");
    let connection = tx.connection(writes).await?;
    DB::run(connection, DB::OWN_TABLES).await?;
    DB::run(connection, &sql).await?;
    let written = Item::lookup(Index::Id, &Vec::from_iter(ids)).filter(Item::STAMP.eq(stamp));
    for item in written.bypass_cache().fetch_all(&mut *tx).await? {
        record(tx, item.change(false)).await?;
    }
    Ok(true)
}
