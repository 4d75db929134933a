//! Notices changes to the schema while the process runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::dependencies::DeclaredTrigger;
use super::registration::Registration;
use super::{Engine, Registry};
use crate::cluster::EVERY_TABLE;
use crate::database::{
    Adapter, Capabilities, Connection, Connections, KnownCollations, KnownForms, find_forms,
};
use crate::observe::Observer;
use crate::schema::catalog::Catalog;
use crate::{Error, ErrorKind, Result};

const SCHEMA_CHANGED: &str =
    "the schema has changed, and affected tables are served by the database";

pub(crate) struct SchemaWatch {
    registrations: Vec<Registration>,
    declarations: Vec<DeclaredTrigger>,
    capabilities: Capabilities,
    observer: Arc<Observer>,
    learned: Mutex<(KnownCollations, KnownForms)>,
    last: Mutex<Last>,
    suspected: Notify,
}

#[derive(Default)]
struct Last {
    catalog: Catalog,
    problems: Vec<String>,
    /// Tables that a change has made doubtful, until their epochs are renewed.
    doubtful: BTreeSet<String>,
}

impl SchemaWatch {
    /// Reads the catalog for the first time. Fails with every mismatch that it finds.
    pub(crate) async fn begin<DB: Adapter>(
        database: &Connections<DB>,
        registrations: Vec<Registration>,
        declarations: Vec<DeclaredTrigger>,
        observer: Arc<Observer>,
    ) -> Result<(Self, Registry)> {
        let mut watch = Self {
            registrations,
            declarations,
            capabilities: database.capabilities,
            observer,
            learned: Mutex::default(),
            last: Mutex::default(),
            suspected: Notify::new(),
        };
        let read = |connection| watch.read(connection);
        let catalog = database.reserved.run(None, database.acquire_timeout(), read).await?;
        let last = Last { catalog, ..Last::default() };
        let (registry, problems) = watch.join::<DB>(&last.catalog, &Registry::default());
        report(&problems)?;
        watch.last = last.into();
        Ok((watch, registry))
    }

    async fn read<DB: Adapter>(&self, mut connection: Connection<DB>) -> Result<Catalog> {
        let wanted: Vec<_> = self.registrations.iter().map(Registration::wanted).collect();
        let (collations, forms) = &mut *self.learned.lock().await;
        let mut catalog = DB::read_catalog(&mut connection, &wanted, collations).await?;
        find_forms(&mut connection, &mut catalog, &wanted, forms).await?;
        Ok(catalog.read_under(&connection.opened()?.settings))
    }

    fn join<DB: Adapter>(&self, catalog: &Catalog, previous: &Registry) -> (Registry, Vec<String>) {
        Registry::new(
            &self.registrations,
            &self.declarations,
            catalog,
            (DB::DIALECT, self.capabilities),
            previous,
            &self.observer,
        )
    }

    /// Brings the next check forward, after a statement failed as if the schema had changed.
    pub(crate) fn check_soon(&self) {
        self.suspected.notify_one();
    }
}

fn report(problems: &[String]) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Schema,
        format!("the structs do not match the database:\n- {}", problems.join("\n- ")),
    ))
}

impl<DB: Adapter> Engine<DB> {
    pub(crate) fn watch_schema(self: &Arc<Self>, interval: Duration) {
        let engine = self.clone();
        self.cluster.tasks.spawn(async move {
            let checks = async {
                loop {
                    let pause = interval.min(Duration::from_secs(1));
                    tokio::time::sleep(pause).await;
                    let _ =
                        tokio::time::timeout(interval - pause, engine.watch.suspected.notified())
                            .await;
                    if let Err(error) = engine.check_schema().await {
                        tracing::debug!(%error, "schema check");
                    }
                }
            };
            engine.cluster.tasks.stopped.run_until_cancelled(checks).await;
            engine.database.reserved.close().await;
        });
    }

    /// Reads the catalog again, and invalidates what a change may have made stale.
    pub(crate) async fn check_schema(&self) -> Result<()> {
        let last = &mut *self.watch.last.lock().await;
        // Taken first: an index that it shows had its columns before the catalog was read.
        let view = self.cluster.view();
        let warnings = &self.cluster.observer.warnings;
        let catalog = self.database.on_primary(&self.cluster, |it| self.watch.read(it)).await;
        warnings.track("checking the schema", &catalog);
        let catalog = catalog?;
        if catalog != last.catalog {
            let previous = self.registry.load_full();
            let (registry, problems) = self.watch.join::<DB>(&catalog, &previous);
            if problems != last.problems {
                // So that another problem is logged too.
                warnings.clear(SCHEMA_CHANGED);
                warnings.track(SCHEMA_CHANGED, &report(&problems));
            }
            let altered =
                catalog.tables.iter().zip(&last.catalog.tables).filter(|(new, old)| new != old);
            last.doubtful
                .extend(altered.filter_map(|(new, old)| {
                    Some(new.as_ref().or(old.as_ref())?.name.to_string())
                }));
            last.doubtful
                .extend(registry.dependencies.missed_by(&previous.dependencies).map(str::to_owned));
            self.cluster.member.iter().for_each(|it| *it.indexes.lock() = registry.declared());
            self.registry.store(registry.into());
            (last.catalog, last.problems) = (catalog, problems);
        }

        let mut gone = Vec::new();
        for table in last.catalog.tables.iter().flatten() {
            let exists = |name: &String| {
                table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
            };
            let indexes = view.indexes_of(&table.name.to_string()).iter();
            gone.extend(
                indexes
                    .filter(|index| !index.columns.iter().all(|column| exists(&column.name)))
                    .cloned(),
            );
        }
        if !gone.is_empty() {
            self.cluster.drop_indexes(&gone).await?;
        }
        let cached = |table: &&str| *table == EVERY_TABLE || !view.indexes_of(table).is_empty();
        let doubtful: Vec<_> = last.doubtful.iter().map(String::as_str).filter(cached).collect();
        if !doubtful.is_empty() {
            self.cluster.env.sleep_until(self.cluster.renew(&doubtful).await?).await;
        }
        last.doubtful.clear();
        report(&last.problems)
    }
}
