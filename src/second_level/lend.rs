//! Lends a transaction's connection for raw SQL, on the borrower's word about what it will write.

use std::sync::Arc;

use super::cascade::Event;
use super::declared::{Target, Writes, is_view};
use super::session::{Session, interrupted};
use super::writer::{Keys, MAX_ROWS};
use crate::cluster::EVERY_TABLE;
use crate::database::Adapter;
use crate::engine::{Engine, Registered};
use crate::query::ast::Select;
use crate::schema::Table;
use crate::{Error, ErrorKind, Result};

/// What is to be read again when the connection comes back.
#[derive(Default)]
pub(super) struct Lent {
    updated: Vec<(Arc<Registered>, Keys)>,
    inserted: Vec<(Arc<Registered>, Select)>,
}

impl<DB: Adapter> Session<DB> {
    /// Notes that any rows of the tables that `writes` names may have been written.
    pub(crate) fn assume(&mut self, engine: &Engine<DB>, writes: &Writes) -> Result<()> {
        let registry = engine.registry.load();
        self.reach.get_or_insert_with(|| registry.reach.clone());
        for target in &writes.0 {
            target.reach(&registry)?.iter().for_each(|table| self.changes.write_all(table));
        }
        Ok(())
    }

    pub(crate) async fn lend(
        &mut self,
        engine: &Engine<DB>,
        writes: Writes,
    ) -> Result<&mut DB::Connection> {
        let registry = engine.registry.load_full();
        writes.0.iter().try_for_each(|target| target.tables(&registry).map(drop))?;
        self.begin_work(engine).await?;
        self.changes.distrust_rows();
        let mut lent = Lent::default();
        for target in writes.0 {
            match target {
                Target::Rows(model, mut keys)
                    if keys.len() <= MAX_ROWS && !is_view(&registry, model) =>
                {
                    let registered = registry.get(model)?;
                    let mut seen = std::collections::HashSet::new();
                    keys.retain(|key| {
                        seen.insert(crate::schema::encoding::fingerprint(key.iter()))
                    });
                    let mut writer = self.writer(engine, registered, None).await?;
                    for keys in Keys(keys).parts(&registered.table) {
                        let locked = writer
                            .lock(&Select::matching(keys.filter(&registered.table)), true)
                            .await?;
                        // A row that appears later would be written without our seeing its old values.
                        if locked.is_none_or(|locked| locked.0.len() < keys.0.len()) {
                            writer.notes.unknown_from(&registered.table.id);
                        }
                        writer.follow(&keys, &Event::Delete).await?;
                        writer.follow(&keys, &Event::Update(None)).await?;
                        lent.updated.push((registered.clone(), keys));
                    }
                }
                Target::Inserted(model, select) if !is_view(&registry, model) => {
                    let registered = registry.get(model)?;
                    self.writer(engine, registered, None).await?;
                    lent.inserted.push((registered.clone(), *select));
                }
                whole => {
                    let tables = whole.reach(&registry)?;
                    let wanted =
                        |read: &Table| tables.contains(&read.id) || tables.contains(EVERY_TABLE);
                    self.reads
                        .pin(self.connection.as_mut().ok_or_else(interrupted)?, wanted)
                        .await?;
                    self.assume(engine, &Writes(vec![whole]))?;
                }
            }
        }
        // It goes with the transaction, so it shows later whether this is still the same one.
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        connection.command("SAVEPOINT rapidash_lent").await?;
        (self.lent, self.failure) = (Some(lent), None);
        connection.raw().await
    }

    pub(super) async fn take_back(&mut self, engine: &Engine<DB>) -> Result<()> {
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        self.failure = Some(interrupted());
        let state = connection.session_and("RELEASE SAVEPOINT rapidash_lent").await;
        let state = state.map_err(|error| {
            let message = "the transaction failed or ended on the lent connection";
            connection.failure.insert(Error::caused(ErrorKind::Aborted, message, error)).clone()
        })?;
        self.note_state(engine, &state);
        let lent = self.lent.take().unwrap_or_default();
        for (registered, keys) in lent.updated {
            let mut writer = self.writer(engine, &registered, None).await?;
            writer.read_back(keys.filter(&registered.table)).await?;
            writer.follow(&keys, &Event::Update(None)).await?;
        }
        for (registered, select) in lent.inserted {
            self.writer(engine, &registered, None).await?.lock(&select, true).await?;
        }
        self.failure = None;
        Ok(())
    }

    /// Whether the borrower ended the transaction, so that some writes may have been committed.
    pub(super) async fn has_escaped(&mut self) -> bool {
        match (&self.lent, &mut self.connection) {
            (Some(_), Some(connection)) => {
                connection.command("ROLLBACK TO SAVEPOINT rapidash_lent").await.is_err()
            }
            _ => false,
        }
    }
}
