//! Commits a write by its route or rolls it back, and notes when.

use rapidash::{Error, ErrorKind, Result, Transaction};

use super::plan::{Kind, Write};
use super::{Role, Worker, builder, observe, sql};
use crate::history::{Commit, Event, Index, Route, Stamp, now};
use crate::tables::{Database, keys};

impl<DB: Database> Worker<DB> {
    pub(super) async fn write(&self) -> Result<()> {
        let Some(write) = self.plan() else { return Ok(()) };
        let roll_back = self.pick(0..8) == 0;
        let outcome =
            if roll_back { self.roll_back(write).await } else { self.commit(write).await };
        // Only the library's own transactions start over.
        let is_retried = !roll_back && !write.route.is_relayed();
        match outcome {
            Err(error) if has_lost_race(write.kind, &error) => Ok(()),
            Err(error) if !is_retried && error.is_retryable() => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn new_stamp(&self) -> Stamp {
        self.last_stamp.update(|stamp| stamp + 1);
        self.last_stamp.get()
    }

    async fn commit(&self, write: Write) -> Result<()> {
        let written = match write.route.is_relayed() {
            true => self.commit_from_sqlx(write).await?,
            false => self.commit_from_library(write).await?,
        };
        let Some(stamp) = written else { return Ok(()) };
        Event::Acknowledged { stamp, at: now() }.record();
        if write.route == Route::Synced {
            let began = now();
            if self.role != Role::Rogue {
                self.cache.sync().await?;
            }
            Event::Synced { began, ended: now() }.record();
        }
        if matches!(write.route, Route::Adopted | Route::Synced) {
            self.has_relayed.set(true);
        }
        // Now is when a late invalidation would show.
        Event::Read(observe(&self.cache, Index::Id, vec![write.id]).await?.0).record();
        Ok(())
    }

    /// Returns the stamp, if there was anything to write.
    async fn commit_from_library(&self, write: Write) -> Result<Option<Stamp>> {
        let attempt = async |transaction: &mut Transaction<DB>| -> Result<_> {
            let stamp = self.new_stamp();
            let is_written = apply(transaction, write, stamp).await?;
            note_commit(write, stamp);
            Ok(is_written.then_some(stamp))
        };
        self.cache.transaction(attempt).await
    }

    async fn commit_from_sqlx(&self, write: Write) -> Result<Option<Stamp>> {
        let (mut transaction, stamp) = (self.cache.pool().begin().await?, self.new_stamp());
        let is_written = sql::apply::<DB>(&mut transaction, write, stamp).await?;
        note_commit(write, stamp);
        match write.route {
            Route::Adopted => _ = self.cache.adopt_sqlx(transaction)?.commit().await?,
            _ => transaction.commit().await?,
        }
        Ok(is_written.then_some(stamp))
    }

    async fn roll_back(&self, write: Write) -> Result<()> {
        let stamp = -self.new_stamp();
        let mut transaction;
        if write.route.is_relayed() {
            let mut plain = self.cache.pool().begin().await?;
            sql::apply::<DB>(&mut plain, write, stamp).await?;
            if write.route.is_outside() {
                return Ok(plain.rollback().await?);
            }
            transaction = self.cache.adopt_sqlx(plain)?;
        } else {
            transaction = self.cache.begin().await?;
            apply(&mut transaction, write, stamp).await?;
        }
        // Reading its own writes must not fill the cache with them.
        for index in Index::ALL {
            observe(&mut transaction, index, keys(index, write.group).collect()).await?;
        }
        transaction.rollback().await
    }
}

async fn apply<DB: Database>(tx: &mut Transaction<DB>, write: Write, stamp: Stamp) -> Result<bool> {
    match write.route {
        Route::Builder => builder::apply(tx, write, stamp).await,
        _ => Ok(sql::apply::<DB>(tx.sqlx().await?, write, stamp).await?),
    }
}

fn note_commit(Write { route, kind, id, .. }: Write, stamp: Stamp) {
    let increments = (kind == Kind::Increment).then_some(id);
    Event::Committing(Commit { stamp, at: now(), route, cause: kind.cause(), increments }).record();
}

/// Rows compete for handles, ids and parents on purpose.
fn has_lost_race(kind: Kind, error: &Error) -> bool {
    let reply = error.as_sqlx().and_then(sqlx::Error::as_database_error);
    let is_duplicate = error.kind() == ErrorKind::UniqueViolation;
    match kind {
        Kind::ChangeHandle => is_duplicate,
        // On PostgreSQL, a statement that waited for a parent's delete misses the one put back.
        Kind::Cascade => is_duplicate || error.kind() == ErrorKind::NotFound,
        Kind::InsertOrDelete => {
            is_duplicate || reply.is_some_and(|it| it.is_foreign_key_violation())
        }
        _ => false,
    }
}
