//! Notices changes to the schema while the process runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::dependencies::DeclaredTrigger;
use super::following::{self, FollowedTables, install_triggers};
use super::registration::Registration;
use super::{Engine, Level, Registry};
use crate::change_log::{EVERY_TABLE, Reason};
use crate::cluster::Uptime;
use crate::database::change_log::Recording;
use crate::database::{
    Adapter, Capabilities, Connection, Connections, KnownCollations, KnownForms, find_forms,
};
use crate::observe::Observer;
use crate::schema::catalog::{Catalog, TableName};
use crate::{Error, ErrorKind, Result};

const SCHEMA_CHANGED: &str =
    "the schema has changed, and affected tables are served by the database";

const INSTALL_ROUNDS: usize = 4;

/// What the builder was told of the tables.
pub(crate) struct Tables {
    pub(crate) registrations: Vec<Registration>,
    pub(crate) declarations: Vec<DeclaredTrigger>,
    pub(crate) installs_triggers: bool,
}

pub(crate) struct SchemaWatch {
    tables: Tables,
    log: TableName,
    capabilities: Capabilities,
    observer: Arc<Observer>,
    learned: Mutex<(KnownCollations, KnownForms)>,
    last: Mutex<Last>,
    suspected: Notify,
}

#[derive(Default)]
struct Last {
    catalog: Catalog,
    followed: FollowedTables,
    /// Whether any trigger writes to the change log.
    log_is_in_use: bool,
    problems: Vec<String>,
    /// Tables that a change has made doubtful, until their epochs are renewed.
    doubtful: BTreeSet<String>,
    /// The fingerprints are stored only when they change, since a process with other privileges
    /// may find others.
    has_stored_fingerprints: bool,
}

impl SchemaWatch {
    /// Reads the catalog for the first time. Fails with every mismatch that it finds.
    pub(crate) async fn begin<DB: Adapter>(
        database: &Connections<DB>,
        tables: Tables,
        log: TableName,
        observer: Arc<Observer>,
    ) -> Result<(Self, Registry)> {
        let mut watch = Self {
            tables,
            log,
            capabilities: database.capabilities,
            observer,
            learned: Mutex::default(),
            last: Mutex::default(),
            suspected: Notify::new(),
        };
        let read = || database.reserved.run(None, database.acquire_timeout(), |it| watch.read(it));
        let (mut catalog, mut recording) = read().await?;
        // Another process may be installing other columns at the same time.
        for _ in 0..if watch.tables.installs_triggers { INSTALL_ROUNDS } else { 0 } {
            let (registry, problems) = watch.join::<DB>(&catalog, None, &Registry::default());
            report(&problems)?;
            let tables = (&*watch.tables.registrations, &registry);
            if !install_triggers(&database.pool, (&catalog, &recording), tables, None).await? {
                break;
            }
            (catalog, recording) = read().await?;
        }
        let followed = recording.followed(&catalog);
        let (registry, problems) =
            watch.join::<DB>(&catalog, Some(&followed), &Registry::default());
        report(&problems)?;
        watch.last =
            Last { catalog, followed, log_is_in_use: recording.is_in_use(), ..Last::default() }
                .into();
        Ok((watch, registry))
    }

    pub(crate) fn log_is_in_use(&mut self) -> bool {
        self.last.get_mut().log_is_in_use
    }

    async fn read<DB: Adapter>(
        &self,
        mut connection: Connection<DB>,
    ) -> Result<(Catalog, Recording)> {
        let wanted: Vec<_> = self.tables.registrations.iter().map(Registration::wanted).collect();
        let (collations, forms) = &mut *self.learned.lock().await;
        let mut catalog = DB::read_catalog(&mut connection, &wanted, collations).await?;
        find_forms(&mut connection, &mut catalog, &wanted, forms).await?;
        let found = catalog.tables.iter().flatten().filter(|_| self.tables.installs_triggers);
        let names: Vec<_> = found.map(|table| &table.name).collect();
        let recording = Recording::read(&mut connection, &self.log, &catalog, &names).await?;
        Ok((catalog.read_under(&connection.opened()?.settings), recording))
    }

    fn join<DB: Adapter>(
        &self,
        catalog: &Catalog,
        followed: Option<&FollowedTables>,
        previous: &Registry,
    ) -> (Registry, Vec<String>) {
        Registry::new(
            &self.tables.registrations,
            &self.tables.declarations,
            (catalog, followed),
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
        let read = async || {
            let read = self.database.on_primary(&self.cluster, |it| self.watch.read(it)).await;
            warnings.track("checking the schema", &read);
            read
        };
        let (mut catalog, mut recording) = read().await?;
        if self.watch.tables.installs_triggers {
            let tables = (&*self.watch.tables.registrations, &*self.registry.load_full());
            let installed =
                install_triggers(&self.database.pool, (&catalog, &recording), tables, Some(&view))
                    .await;
            warnings.track("keeping the change log's triggers up to date", &installed);
            if installed.unwrap_or(true) {
                (catalog, recording) = read().await?;
            }
        }
        let followed = recording.followed(&catalog);
        self.cluster.reads_log.store(recording.is_in_use(), SeqCst);
        if catalog != last.catalog || followed != last.followed {
            let previous = self.registry.load_full();
            let (registry, problems) = self.watch.join::<DB>(&catalog, Some(&followed), &previous);
            for table in last.followed.keys().filter(|table| !followed.contains_key(*table)) {
                tracing::error!(
                    table,
                    "the table's change log triggers are gone, disabled or out of date"
                );
            }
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
            last.has_stored_fingerprints &= followed == last.followed;
            (last.catalog, last.followed, last.problems) = (catalog, followed, problems);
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
        let doubtful = last.doubtful.iter().map(String::as_str).filter(cached);
        let doubtful: Vec<_> = doubtful.map(|table| (table, Reason::SchemaChange)).collect();
        let mut visible = Uptime::ZERO;
        if !doubtful.is_empty() {
            visible = self.cluster.renew(&doubtful).await?;
        }
        last.doubtful.clear();
        if !last.has_stored_fingerprints && self.store_fingerprints(last).await? {
            visible = self.cluster.env.now() + view.lease();
        }
        self.cluster.env.sleep_until(visible).await;
        report(&last.problems)
    }

    /// Invalidates the tables that were truncated, replaced or left unfollowed while no process ran.
    /// This process's own view shows that at once.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.store_fingerprints(&mut *self.watch.last.lock().await).await.map(drop)
    }

    async fn store_fingerprints(&self, last: &mut Last) -> Result<bool> {
        let tables = self.watch.tables.registrations.iter().zip(&last.catalog.tables);
        let cached = tables.filter(|it| it.0.level != Level::Database).flat_map(|it| it.1);
        let cached = cached.map(|table| table.name.to_string()).collect();
        let changed = following::store_fingerprints(&self.cluster, cached, &last.followed).await?;
        last.has_stored_fingerprints = true;
        Ok(changed)
    }
}
