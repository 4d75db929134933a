//! Lends a transaction's connection for raw SQL, whose writes the caller declares.

use std::collections::HashSet;

use super::session::{Lent, Session, interrupted};
use crate::change_log::Reason;
use crate::database::{Adapter, SessionState};
use crate::engine::{Engine, Registry};
use crate::invalidation::{Target, Writes, is_view};
use crate::query::ast::Select;
use crate::schema::Table;
use crate::schema::catalog::Verbs;
use crate::schema::encoding::fingerprint;
use crate::write::{Event, PrimaryKeys};
use crate::{Error, ErrorKind, Result};

impl<DB: Adapter> Session<DB> {
    /// Records that any rows of the tables that `writes` names may have been written.
    pub(crate) fn assume(&mut self, engine: &Engine<DB>, writes: &Writes) -> Result<()> {
        let registry = engine.registry.load();
        self.footprint.dependencies.get_or_insert_with(|| registry.dependencies.clone());
        writes.record_whole(&registry, &mut self.footprint.changes, Reason::Declared)
    }

    pub(crate) async fn lend(
        &mut self,
        engine: &Engine<DB>,
        writes: Writes,
    ) -> Result<&mut DB::Connection> {
        let registry = engine.registry.load_full();
        writes.0.iter().try_for_each(|target| target.tables(&registry).map(drop))?;
        self.begin_work(engine).await?;
        match self.prepare_for(engine, &registry, writes).await {
            Ok(lent) => (self.lent, self.failure) = (Some(lent), None),
            Err(error) => return Err(self.failure.insert(error).clone()),
        }
        self.connection.as_mut().ok_or_else(interrupted)?.raw().await
    }

    /// Locks and records the rows as they are before the raw SQL.
    async fn prepare_for(
        &mut self,
        engine: &Engine<DB>,
        registry: &Registry,
        writes: Writes,
    ) -> Result<Lent> {
        self.ran_raw_sql = true;
        self.footprint.changes.distrust_rows();
        let (mut lent, rewrites) = (Lent::default(), Verbs::UPDATE | Verbs::DELETE);
        let can_lock = |model, rows| {
            let fits = |table: &Table| table.has_key && rows <= PrimaryKeys::most(table);
            !is_view(registry, model) && registry.get(model).is_ok_and(|it| fits(&it.table))
        };
        for target in writes.0 {
            match target {
                Target::Rows(model, mut keys) if can_lock(model, keys.len()) => {
                    let (registered, mut seen) = (registry.get(model)?, HashSet::new());
                    keys.retain(|key| seen.insert(fingerprint(key.iter())));
                    let keys = PrimaryKeys(keys);
                    let mut writer = self.writer(engine, registered, rewrites, None).await?;
                    let locked = writer
                        .lock(&Select::matching(keys.filter(&registered.table)), false)
                        .await?;
                    // A row that appears later would be written without our seeing its old values.
                    if locked.is_none_or(|locked| locked.0.len() < keys.0.len()) {
                        writer.invalidate_whole(&registered.table.id, Reason::UnknownKeys);
                    }
                    writer.follow(&keys, &Event::Delete).await?;
                    writer.follow(&keys, &Event::Update(None)).await?;
                    lent.updated.push((registered.clone(), keys));
                }
                Target::Inserted(model, select) if !is_view(registry, model) => {
                    let registered = registry.get(model)?;
                    self.writer(engine, registered, Verbs::INSERT, None).await?;
                    lent.inserted.push((registered.clone(), *select));
                }
                whole => {
                    let connection = self.connection.as_mut().ok_or_else(interrupted)?;
                    self.footprint.reads.pin_tables(connection, &whole.affected(registry)?).await?;
                    let (reads, observer) = (&mut self.footprint.reads, &engine.cluster.observer);
                    reads.require_unchanged(observer, &whole.tables(registry)?)?;
                    self.assume(engine, &Writes(vec![whole]))?;
                }
            }
        }
        // It goes with the transaction, so it shows later whether this is still the same one.
        let connection = self.connection.as_mut().ok_or_else(interrupted)?;
        connection.command("SAVEPOINT rapidash_lent").await?;
        Ok(lent)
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
            let mut writer =
                self.writer(engine, &registered, Verbs::UPDATE | Verbs::DELETE, None).await?;
            writer.read_back(keys.filter(&registered.table)).await?;
            writer.follow(&keys, &Event::Update(None)).await?;
        }
        for (registered, select) in lent.inserted {
            self.writer(engine, &registered, Verbs::INSERT, None)
                .await?
                .lock(&select, true)
                .await?;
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

    /// Takes the state in which raw SQL has left the connection.
    fn note_state(&mut self, engine: &Engine<DB>, state: &SessionState) {
        self.deviation.note(engine, &state.settings);
        // A temporary table comes first on any path.
        self.has_other_path =
            Some(state.search_path != engine.search_path || state.search_path.contains("pg_temp"));
    }

    /// Fails if raw SQL in this transaction would mean another table by the struct's name.
    pub(crate) async fn check_name(&mut self, engine: &Engine<DB>, table: &Table) -> Result<()> {
        if let (Some(connection), None) = (&mut self.connection, self.has_other_path) {
            let state = connection.session().await?;
            self.note_state(engine, &state);
        }
        let (Some(connection), Some(true), None) =
            (&mut self.connection, self.has_other_path, table.def.schema)
        else {
            return Ok(());
        };
        let schemas = DB::schemas_of(connection, &[table.def.table]).await?;
        match schemas.first().filter(|&schema| *schema != table.name.schema) {
            None => Ok(()),
            Some(schema) => {
                let message = format!(
                    "{} is bound to {}, but in this transaction that name means a table in {schema}; \
                     build a cache for each schema, or name one with #[rapidash(schema = \"…\")]",
                    table.def.name, table.name
                );
                Err(Error::new(ErrorKind::Usage, message))
            }
        }
    }
}
