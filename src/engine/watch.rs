//! Notices changes to the schema while the process runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::reach::Declaration;
use super::registry::Registration;
use super::{Engine, Registry};
use crate::coherence::EVERY_TABLE;
use crate::database::{Adapter, Connection, Learned};
use crate::observe::Observer;
use crate::schema::catalog::Catalog;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Watch {
    registrations: Vec<Registration>,
    declarations: Vec<Declaration>,
    mariadb: bool,
    observer: Arc<Observer>,
    last: Mutex<Last>,
    suspected: Notify,
}

#[derive(Default)]
struct Last {
    catalog: Catalog,
    learned: Learned,
    problems: Vec<String>,
    /// Tables that a change has made doubtful, until their epochs are renewed.
    doubtful: BTreeSet<String>,
}

impl Watch {
    /// Reads the catalog for the first time. Fails with every mismatch that it finds.
    pub(crate) async fn begin<DB: Adapter>(
        connection: &mut Connection<DB>,
        registrations: Vec<Registration>,
        declarations: Vec<Declaration>,
        mariadb: bool,
        observer: Arc<Observer>,
    ) -> Result<(Self, Registry)> {
        let mut watch = Self {
            registrations,
            declarations,
            mariadb,
            observer,
            last: Mutex::default(),
            suspected: Notify::new(),
        };
        let mut last = Last::default();
        last.catalog = watch.read(connection, &mut last.learned).await?;
        let (registry, problems) = watch.join::<DB>(&last.catalog, &Registry::default());
        report(&problems)?;
        watch.last = last.into();
        Ok((watch, registry))
    }

    async fn read<DB: Adapter>(
        &self,
        connection: &mut Connection<DB>,
        learned: &mut Learned,
    ) -> Result<Catalog> {
        let wanted: Vec<_> = self.registrations.iter().map(Registration::wanted).collect();
        DB::read_catalog(connection, &wanted, learned).await
    }

    fn join<DB: Adapter>(&self, catalog: &Catalog, previous: &Registry) -> (Registry, Vec<String>) {
        Registry::new(
            &self.registrations,
            &self.declarations,
            catalog,
            (DB::DIALECT, self.mariadb),
            previous,
            &self.observer,
        )
    }

    /// Brings the next check forward, after a statement failed as if the schema had changed.
    pub(crate) fn suspect(&self) {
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
        self.node.spawn(async move {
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
            engine.node.stopped.run_until_cancelled(checks).await;
        });
    }

    /// Reads the catalog again, and invalidates what a change may have made stale.
    pub(crate) async fn check_schema(&self) -> Result<()> {
        let last = &mut *self.watch.last.lock().await;
        // Taken first: an index that it shows had its columns before the catalog was read.
        let view = self.node.view();
        let catalog = self
            .watch
            .read(&mut Connection::acquire(&self.database.pool).await?, &mut last.learned)
            .await?;
        if catalog != last.catalog {
            let previous = self.registry.load_full();
            let (registry, problems) = self.watch.join::<DB>(&catalog, &previous);
            if let (Err(error), true) = (report(&problems), problems != last.problems) {
                tracing::error!(%error, "the schema has changed; affected tables are served by the database");
            }
            let altered =
                catalog.tables.iter().zip(&last.catalog.tables).filter(|(new, old)| new != old);
            last.doubtful
                .extend(altered.filter_map(|(new, old)| {
                    Some(new.as_ref().or(old.as_ref())?.name.to_string())
                }));
            last.doubtful.extend(registry.reach.missed_by(&previous.reach).map(str::to_owned));
            *self.node.declared.lock() = registry.declared();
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
            self.node.drop_indexes(&gone).await?;
        }
        let cached = |table: &&str| *table == EVERY_TABLE || !view.indexes_of(table).is_empty();
        let doubtful: Vec<_> = last.doubtful.iter().map(String::as_str).filter(cached).collect();
        if !doubtful.is_empty() {
            self.node.env.sleep_until(self.node.renew(&doubtful).await?).await;
        }
        last.doubtful.clear();
        report(&last.problems)
    }
}
