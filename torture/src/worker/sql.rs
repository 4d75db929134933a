//! Makes a write in SQL, of which the library is told nothing.

use super::plan::{Kind, Write};
use crate::history::{Row, Stamp};
use crate::tables::{Database, padding};

/// Returns whether there was anything to write. The connection is in a transaction.
pub(super) async fn apply<DB: Database>(
    connection: &mut DB::Connection,
    write: Write,
    stamp: Stamp,
) -> sqlx::Result<bool> {
    let Write { kind, group, id, handle, team, .. } = write;
    DB::run(connection, DB::OWN_TABLES).await?;
    let doomed = match kind {
        Kind::InsertOrDelete => DB::find(connection, &format!("id = {id} FOR UPDATE")).await?,
        // With no lock, so that the cascade races with the row's other writers.
        Kind::Cascade => DB::find(connection, &format!("id = {id}")).await?,
        _ => None,
    };
    let update = |set: &str| format!("UPDATE items SET stamp = {stamp}, {set} WHERE id = {id}");
    let sql = match (kind, doomed) {
        (Kind::Increment, _) => update("counter = counter + 1"),
        (Kind::ChangeTeam, _) => update(&format!("team = {team}")),
        (Kind::ChangeHandle, _) => update(&format!("handle = {handle}")),
        (Kind::Transfer, _) => format!("INSERT INTO transfers VALUES ({stamp}, {id}, {team})"),
        (Kind::InsertOrDelete, None) => {
            let padding = padding(group);
            format!("INSERT INTO items VALUES ({id}, {stamp}, {handle}, {team}, 0, '{padding}')")
        }
        (Kind::InsertOrDelete, Some(_)) => format!("DELETE FROM items WHERE id = {id}"),
        (Kind::Cascade, Some(_)) => {
            format!("DELETE FROM slots WHERE id = {id}; INSERT INTO slots VALUES ({id})")
        }
        (Kind::Cascade, None) | (Kind::TableWide, _) => return Ok(false),
    };
    DB::run(connection, &sql).await?;

    let row = match doomed {
        Some(row) => Some(row),
        None => DB::find(connection, &format!("id = {id} AND stamp = {stamp}")).await?,
    };
    let Some(Row { handle, team, counter, .. }) = row else { return Ok(false) };
    let sql = format!(
        "INSERT INTO ledger (id, stamp, handle, team, counter, deleted)
         VALUES ({id}, {stamp}, {handle}, {team}, {counter}, {})",
        doomed.is_some()
    );
    DB::run(connection, &sql).await.map(|()| true)
}
