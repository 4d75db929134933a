//! Makes a write with the library's builder.

use rapidash::{Result, Transaction, Writes};

use super::observe;
use super::plan::{Kind, Write};
use crate::history::{Event, Index, Stamp};
use crate::hostile::TENANT;
use crate::tables::{
    Database, Item, NewChange, NewItem, NewSlot, NewTransfer, Slot, keys, padding,
};

/// Returns whether there was anything to write.
pub(super) async fn apply<DB: Database>(
    tx: &mut Transaction<DB>,
    write: Write,
    stamp: Stamp,
) -> Result<bool> {
    let Write { kind, group, id, handle, team, .. } = write;
    if kind == Kind::TableWide {
        return restamp(tx, group, stamp).await;
    }
    let (read, mut found) = observe(&mut *tx, Index::Id, vec![id]).await?;
    Event::Read(read).record();
    let change = match (kind, found.pop()) {
        (Kind::InsertOrDelete, None) => {
            let new = NewItem { id, stamp, handle, team, counter: 0, padding: padding(group) };
            tx.insert(new).await?.change(false)
        }
        (Kind::InsertOrDelete, Some(item)) => {
            tx.delete_row(&item).await?;
            Item { stamp, ..item }.change(true)
        }
        (Kind::Cascade, Some(item)) => {
            tx.delete_row(&Slot { id }).await?;
            tx.insert(NewSlot { id }).await?;
            Item { stamp, ..item }.change(true)
        }
        (Kind::Transfer, Some(mut item)) => {
            // The trigger overwrites this, so it must not be written through.
            if stamp % 2 == 0 {
                item.stamp = -stamp.abs();
                tx.update(&mut item).await?;
            }
            tx.insert(NewTransfer { stamp, item: id, team }).await?;
            let moved = Item::lookup(Index::Id, &[id]).filter(Item::STAMP.eq(stamp)).bypass_cache();
            let Some(item) = moved.fetch_optional(&mut *tx).await? else { return Ok(false) };
            item.change(false)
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

/// Adds to the ledger, and checks that the transaction has its own task's tenant.
async fn record<DB: Database>(tx: &mut Transaction<DB>, change: NewChange) -> Result<()> {
    let (seen, own) = (tx.insert(change).await?.tenant, TENANT.try_with(|own| *own).ok());
    if seen != own {
        Event::Error(format!("a write of tenant {own:?} ran as {seen:?}")).record();
    }
    Ok(())
}

/// Writes a whole group with raw SQL, of which the library is told only the table.
async fn restamp<DB: Database>(tx: &mut Transaction<DB>, group: i64, stamp: Stamp) -> Result<bool> {
    let ids = keys(Index::Id, group);
    let (first, last) = (ids.start, ids.end - 1);
    let sql = format!("UPDATE items SET stamp = {stamp} WHERE id BETWEEN {first} AND {last}");
    let connection = tx.connection(Writes::table::<Item>()).await?;
    DB::run(connection, DB::OWN_TABLES).await?;
    DB::run(connection, &sql).await?;
    let written = Item::lookup(Index::Id, &Vec::from_iter(ids)).filter(Item::STAMP.eq(stamp));
    for item in written.bypass_cache().fetch_all(&mut *tx).await? {
        record(tx, item.change(false)).await?;
    }
    Ok(true)
}
