//! A cache's settings.

mod warm_up;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Pool;

use super::Cache;
use crate::Result;
use crate::database::Backend;
use crate::engine::dependencies::DeclaredTrigger;
use crate::engine::{Effects, Hooks, Level, Mismatch, MismatchHook, Retry, TableOptions};
use crate::engine::{ModelId, Registration};
use crate::first_level::SnapshotCell;
use crate::hot_keys::HotKeyOptions;
use crate::last_level::Pins;
use crate::observe::AccessLog;
use crate::query::Query;
use crate::routing::sets::ServerList;
use crate::schema::Model;
use crate::store::{Breaker, ServerOptions};

const SHORTEST: Duration = Duration::from_millis(50);
pub(crate) const LEASES: RangeInclusive<Duration> = SHORTEST..=Duration::from_mins(1);
pub(crate) const SCHEMA_CHECK_INTERVALS: RangeInclusive<Duration> =
    SHORTEST..=Duration::from_hours(24);

/// Fills a level at the end of warm-up.
type Load<DB> = Box<dyn FnOnce(Cache<DB>) -> BoxFuture<'static, Result<()>> + Send>;

/// Settings for a [`Cache`]. Mistakes in them are reported by [`warm_up`](Self::warm_up).
#[must_use]
pub struct Builder<DB: Backend> {
    pub(crate) pool: Pool<DB>,
    control_pool: Option<Pool<DB>>,
    pub(crate) servers: ServerList,
    pins: Pins,
    server_options: ServerOptions,
    hot_keys: HotKeyOptions,
    access_log: Option<AccessLog>,
    lease: Option<Duration>,
    max_bypass_reads: Option<usize>,
    schema_check_interval: Duration,
    value_ttl: Duration,
    defaults: TableOptions,
    tables: Vec<Registration>,
    options: Vec<(ModelId, TableOptions)>,
    named_options: Vec<(String, TableOptions)>,
    pub(crate) triggers: Vec<DeclaredTrigger>,
    installs_triggers: bool,
    is_sole_writer: bool,
    loads: Vec<Load<DB>>,
    hooks: Hooks,
    retry: Retry,
    on_mismatch: Option<MismatchHook>,
}

impl<DB: Backend> Builder<DB> {
    pub(super) fn new(pool: Pool<DB>) -> Self {
        Self {
            pool,
            control_pool: None,
            servers: ServerList::default(),
            pins: Pins::default(),
            server_options: ServerOptions::default(),
            hot_keys: HotKeyOptions::default(),
            access_log: None,
            lease: None,
            max_bypass_reads: None,
            schema_check_interval: Duration::from_secs(10),
            value_ttl: Duration::from_secs(24 * 3600),
            defaults: TableOptions::default(),
            tables: Vec::new(),
            options: Vec::new(),
            named_options: Vec::new(),
            triggers: Vec::new(),
            installs_triggers: false,
            is_sole_writer: false,
            loads: Vec::new(),
            hooks: Hooks::default(),
            retry: Retry::default(),
            on_mismatch: None,
        }
    }

    /// Adds cache servers: `memcached://host:port`, `redis://user:password@host:port/db` or `memory://`.
    ///
    /// All processes share one ring. A list that differs from the last one given changes it; the
    /// same list, or none, joins it as it is.
    pub fn servers(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server_set("", urls)
    }

    /// Adds servers to a set that holds only what is pinned to it. Its name has at most 16 letters,
    /// digits, `-` and `_`. A server may be in several sets.
    pub fn server_set(
        mut self,
        name: &str,
        urls: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.servers.add(name, urls);
        self
    }

    /// Gives a server a share of each of its sets in proportion to this, from 1 to 100. The default is 1.
    pub fn weight(mut self, url: impl Into<String>, weight: u32) -> Self {
        self.servers.weigh(url.into(), weight);
        self
    }

    /// Keeps the last level on this [server set](Self::server_set), apart from rows.
    pub fn values_on(mut self, set: impl Into<String>) -> Self {
        self.pins.otherwise = set.into();
        self
    }

    /// Keeps the values of [`Cache::set`] whose keys match on this [server set](Self::server_set).
    /// In the pattern, `*` is any text and `?` any byte. The first that matches counts.
    pub fn pin_keys(mut self, pattern: &str, set: impl Into<String>) -> Self {
        self.pins.patterns.push((pattern.to_owned(), set.into()));
        self
    }

    /// Holds `T`'s whole table in memory: the first level.
    pub fn read_only<T: Model>(mut self) -> Self {
        let model = ModelId::of::<T>();
        self.loads.push(Box::new(move |cache| {
            Box::pin(async move { cache.0.engine.reload_snapshot(model).await.map(drop) })
        }));
        self.register::<T>(Level::First, Some(SnapshotCell::new::<T>().into()))
    }

    /// Caches `T`'s rows on the cache servers: the second level.
    pub fn read_write<T: Model>(self) -> Self {
        self.register::<T>(Level::Second, None)
    }

    /// Reads `T` from the database. Its writes still invalidate whatever they reach.
    pub fn uncached<T: Model>(self) -> Self {
        self.register::<T>(Level::Database, None)
    }

    fn register<T: Model>(mut self, level: Level, cell: Option<Arc<SnapshotCell>>) -> Self {
        let (model, options) = (ModelId::of::<T>(), TableOptions::default());
        self.tables.push(Registration { model, level, options, schema: None, snapshot_cell: cell });
        self
    }

    /// Settings for `T`'s table, in place of the [`default_options`](Self::default_options).
    pub fn options<T: Model>(mut self, options: TableOptions) -> Self {
        self.options.push((ModelId::of::<T>(), options));
        self
    }

    /// Settings for the table that is named `table` or `schema.table` in its struct. They replace
    /// any [`options`](Self::options) for it.
    pub fn options_for(mut self, table: impl Into<String>, options: TableOptions) -> Self {
        self.named_options.push((table.into(), options));
        self
    }

    /// Settings for the tables that have none of their own.
    pub fn default_options(self, defaults: TableOptions) -> Self {
        Self { defaults, ..self }
    }

    /// Has warm-up create the change log and put our triggers on the cached tables, so that every
    /// writer is seen. Schema checks then keep them up to date, but do not bring back any that were
    /// dropped. Tables that are [`sole_writer`](TableOptions::sole_writer) get none.
    pub fn install_triggers(self) -> Self {
        Self { installs_triggers: true, ..self }
    }

    /// Makes every table [`sole_writer`](TableOptions::sole_writer), whatever its other options.
    pub fn sole_writer(self) -> Self {
        Self { is_sole_writer: true, ..self }
    }

    /// Declares what a trigger writes. If a cached table is not followed, warm-up fails on an
    /// undeclared trigger that a write could fire.
    /// Several declarations of one trigger add up.
    pub fn trigger(
        mut self,
        table: impl Into<String>,
        trigger: impl Into<String>,
        effects: Effects,
    ) -> Self {
        let (table, trigger) = (table.into(), trigger.into());
        self.triggers.push(DeclaredTrigger { table, trigger, effects });
        self
    }

    /// Fills the second level with the query's rows during warm-up; see [`Cache::preload`].
    pub fn preload<T: Model>(mut self, query: Query<T>) -> Self {
        self.loads
            .push(Box::new(|cache| Box::pin(async move { cache.preload(query).await.map(drop) })));
        self
    }

    /// How long a cache server may take to answer. The default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.server_options.timeout = timeout;
        self
    }

    /// How often a command that is safe to repeat is sent again on a broken connection. The default
    /// is once.
    pub fn server_retries(mut self, retries: u32) -> Self {
        self.server_options.retries = retries;
        self
    }

    /// The settings of each cache server's circuit breaker.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.server_options.breaker = breaker;
        self
    }

    /// How hot keys are found, and the policies for them.
    pub fn hot_keys(self, hot_keys: HotKeyOptions) -> Self {
        Self { hot_keys, ..self }
    }

    /// Logs every step. The default is no log.
    pub fn access_log(self, log: AccessLog) -> Self {
        Self { access_log: Some(log), ..self }
    }

    /// How long a process trusts what it has read of the control table, from 50 ms to a minute. The
    /// first process sets it for all; the default is one second.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// The most database reads at once for entries that the cache cannot serve: misses, and all reads
    /// in an outage. Each takes a connection that the cache opens beside the pool. The default is half
    /// of the pool, from 2 to 8, and no setting gives more than the pool has.
    pub fn max_bypass_reads(self, reads: usize) -> Self {
        Self { max_bypass_reads: Some(reads), ..self }
    }

    /// Reaches the control table as this pool does, for example around PgBouncer. It must lead to
    /// the same database.
    pub fn control_pool(self, pool: Pool<DB>) -> Self {
        Self { control_pool: Some(pool), ..self }
    }

    /// How often the catalog is read again for new foreign keys, triggers and columns. The default is
    /// every ten seconds.
    pub fn schema_check_interval(self, schema_check_interval: Duration) -> Self {
        Self { schema_check_interval, ..self }
    }

    /// How long last-level values live unless they are given a TTL. The default is a day.
    pub fn value_ttl(self, value_ttl: Duration) -> Self {
        Self { value_ttl, ..self }
    }

    /// Hooks for every transaction that writes.
    pub fn hooks(self, hooks: Hooks) -> Self {
        Self { hooks, ..self }
    }

    /// How [`Cache::transaction`] and one-statement writes retry conflicts.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Called when the verifier has found and repaired a stale entry.
    pub fn on_mismatch(self, report: impl Fn(&Mismatch) + Send + Sync + 'static) -> Self {
        Self { on_mismatch: Some(Arc::new(report)), ..self }
    }
}

impl<DB: Backend> std::fmt::Debug for Builder<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Server URLs may hold passwords.
        f.debug_struct("Builder").field("tables", &self.tables.len()).finish_non_exhaustive()
    }
}
