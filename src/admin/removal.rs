//! Takes the change log out of a database: its triggers first, and later the log itself.

use std::collections::BTreeSet;

use sqlx::Pool;

use super::{tables, usage};
use crate::Result;
use crate::database::change_log::{self, Recording};
use crate::database::{Backend, Connection};
use crate::schema::catalog::TableName;

/// A running process puts back a cascade's trigger while its table still has the others.
const ROUNDS: usize = 3;

/// Drops every trigger that writes to the log, and returns the tables that had any.
pub async fn remove_triggers<DB: Backend>(pool: &Pool<DB>) -> Result<Vec<String>> {
    let mut tables = BTreeSet::new();
    for _ in 0..ROUNDS {
        let (_, recording) = read(pool).await?;
        if !recording.is_in_use() {
            break;
        }
        tables.extend(change_log::remove_triggers(pool, &recording).await?);
    }
    Ok(tables.iter().map(ToString::to_string).collect())
}

/// Drops the log, unless a trigger writes to it: every write to that trigger's table would fail.
pub async fn remove_log<DB: Backend>(pool: &Pool<DB>) -> Result<()> {
    let (log, recording) = read(pool).await?;
    if recording.is_in_use() {
        return Err(usage(
            "triggers were installed again, so the change log stays; take .install_triggers() out \
             of every build that may start, and repeat this",
        ));
    }
    change_log::remove_log(pool, &log).await
}

async fn read<DB: Backend>(pool: &Pool<DB>) -> Result<(TableName, Recording)> {
    let connection = &mut Connection::acquire(pool).await?;
    let log = tables::log_name(&DB::describe_server(connection).await?.schema);
    let distant = change_log::distant_writers(connection, &log).await?;
    let catalog = tables::read_catalog(connection, &Vec::from_iter(&distant)).await?;
    let recording = Recording::read(connection, &log, &catalog, &[]).await?;
    Ok((log, recording))
}
