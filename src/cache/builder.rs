//! Sets a cache up, and warms it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::Pool;

use super::servers::Logins;
use super::{Cache, Shared};
use crate::coherence::route::{Pins, Seating, require_set};
use crate::coherence::{Env, Node, Settings};
use crate::database::control::{self, ControlTable};
use crate::database::{Backend, Connection, Source};
use crate::engine::reach::Declaration;
use crate::engine::registry::{ModelId, Registration};
use crate::engine::{Effects, Engine, Level, Mismatch, MismatchHook, TableOptions, Watch};
use crate::first_level::Shelf;
use crate::hot_keys::HotKeyOptions;
use crate::last_level::Remote;
use crate::observe::AccessLog;
use crate::query::Query;
use crate::schema::Model;
use crate::store::{Breaker, ServerOptions};
use crate::transaction::{Hooks, Retry};
use crate::{Error, ErrorKind, Result};

/// How many hits the verifier compares at once. It skips those that it has no room for.
const VERIFIERS: usize = 2;

type Step<DB> = Box<dyn FnOnce(Cache<DB>) -> BoxFuture<'static, Result<()>> + Send>;

/// Settings for a [`Cache`]. Mistakes in them are reported by [`warm_up`](Self::warm_up).
#[must_use]
pub struct Builder<DB: Backend> {
    pool: Pool<DB>,
    control_pool: Option<Pool<DB>>,
    servers: Seating,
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
    triggers: Vec<Declaration>,
    loads: Vec<Step<DB>>,
    hooks: Hooks,
    retry: Retry,
    on_mismatch: Option<MismatchHook>,
}

impl<DB: Backend> Builder<DB> {
    pub(super) fn new(pool: Pool<DB>) -> Self {
        Self {
            pool,
            control_pool: None,
            servers: Seating::default(),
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
        self.loads.push(Box::new(|cache| {
            Box::pin(async move { Shelf::reload::<T, DB>(&cache.0.engine).await.map(drop) })
        }));
        self.register::<T>(Level::First)
    }

    /// Caches `T`'s rows on the cache servers: the second level.
    pub fn read_write<T: Model>(self) -> Self {
        self.register::<T>(Level::Second)
    }

    /// Reads `T` from the database. Its writes still invalidate whatever they reach.
    pub fn uncached<T: Model>(self) -> Self {
        self.register::<T>(Level::Database)
    }

    fn register<T: Model>(mut self, level: Level) -> Self {
        let shelf = (level == Level::First).then(|| Arc::new(Shelf::new::<T>()) as _);
        self.tables.push(Registration {
            model: ModelId::of::<T>(),
            level,
            options: TableOptions::default(),
            shelf,
        });
        self
    }

    /// Settings for `T`'s table, in place of the [`default_options`](Self::default_options).
    pub fn options<T: Model>(mut self, options: TableOptions) -> Self {
        self.options.push((ModelId::of::<T>(), options));
        self
    }

    /// Settings for the table that is named `table` or `schema.table` in its struct. They come
    /// before [`options`](Self::options).
    pub fn options_for(mut self, table: impl Into<String>, options: TableOptions) -> Self {
        self.named_options.push((table.into(), options));
        self
    }

    /// Settings for the tables that have none of their own.
    pub fn default_options(self, defaults: TableOptions) -> Self {
        Self { defaults, ..self }
    }

    /// Declares what a trigger writes. Warm-up fails on an undeclared one that a write could fire.
    /// Several declarations of one trigger add up.
    pub fn trigger(
        mut self,
        table: impl Into<String>,
        trigger: impl Into<String>,
        effects: Effects,
    ) -> Self {
        self.triggers.push(Declaration { table: table.into(), trigger: trigger.into(), effects });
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

    /// The most database reads at once for entries that the cache cannot serve, as in an outage. The
    /// default is half of the pool.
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

    /// Checks every struct against the live schema, joins the other processes, and loads the first
    /// level. It takes a lease longer when an index is new to them. A cache server that is down is
    /// no error.
    ///
    /// # Errors
    ///
    /// [`Schema`](ErrorKind::Schema), listing every mismatch with its fix;
    /// [`Config`](ErrorKind::Config) for a bad setting; or the database's own.
    pub async fn warm_up(mut self) -> Result<Cache<DB>> {
        self.check()?;
        let observer = self.server_options.observe(self.hot_keys, self.access_log.as_ref())?;
        let (addresses, servers) = self.servers.resolve()?;
        let mut connection = Connection::acquire(&self.pool).await?;
        let server = DB::describe_server(&mut connection).await?;
        if !server.has_control_table {
            let message = "the control table rapidash_control is missing; call rapidash::migrate(&pool), or run the SQL in migrations/";
            return Err(Error::new(ErrorKind::Schema, message));
        }
        let cached = self.tables.iter().filter(|table| table.level == Level::Second);
        let pinned = self.pins.patterns.iter().map(|(_, set)| set).chain([&self.pins.otherwise]);
        let sets = cached.map(|table| &table.options.server_set);
        let sets: Vec<_> = sets.chain(pinned.filter(|set| !set.is_empty())).cloned().collect();
        // Before the ring is touched, which would take the missing set from every process.
        if !servers.is_empty() {
            sets.iter().try_for_each(|set| require_set(&servers, set))?;
        }
        let (watch, registry) = Watch::begin(
            &mut connection,
            self.tables,
            self.triggers,
            server.mariadb,
            observer.clone(),
        )
        .await?;
        drop(connection);

        let control_table = control::table_name(&server.schema);
        let logins = Logins::new(addresses, self.server_options);
        let known = logins.clone();
        let node = Node::start(Settings {
            env: Env::system(),
            observer: observer.clone(),
            control: Box::new(ControlTable::new(
                self.control_pool.as_ref().unwrap_or(&self.pool),
                control_table.clone(),
            )),
            open: Box::new(move |name| known.open(name)),
            servers,
            pins: self.pins,
            lease: self.lease,
            max_bypass_reads: self
                .max_bypass_reads
                .unwrap_or(self.pool.options().get_max_connections() as usize / 2),
            declared: registry.declared(),
        });
        let engine = Arc::new(Engine {
            node: node.await?,
            database: Source::new(self.pool, &observer),
            registry: arc_swap::ArcSwap::from_pointee(registry),
            watch,
            control_table,
            mariadb: server.mariadb,
            on_mismatch: self.on_mismatch,
            verifying: Arc::new(tokio::sync::Semaphore::new(VERIFIERS)),
            suspects: Mutex::default(),
        });
        let cache = Cache(Arc::new(Shared {
            remote: Remote::shared(engine.node.clone(), &engine.node.pins.otherwise),
            engine,
            hooks: self.hooks,
            retry: self.retry,
            value_ttl: self.value_ttl,
            servers: logins,
        }));
        sets.iter().try_for_each(|set| require_set(cache.0.engine.node.view().seats(), set))?;
        cache.0.engine.watch_schema(self.schema_check_interval);
        for load in self.loads {
            load(cache.clone()).await?;
        }
        Ok(cache)
    }

    /// The settings that the `rapidash` command goes by.
    pub(crate) fn for_guest(self) -> (Pool<DB>, Seating, Vec<Declaration>) {
        (self.pool, self.servers, self.triggers)
    }

    /// Gives each table its options, and checks every setting.
    fn check(&mut self) -> Result<()> {
        let mut faults = Vec::new();
        let registered =
            |model: &ModelId| self.tables.iter().filter(|table| table.model.id == model.id).count();
        for table in self.tables.iter().filter(|table| registered(&table.model) > 1) {
            faults.push(format!("{} is registered more than once; keep one", table.model.def.name));
        }
        for (model, _) in self.options.iter().filter(|(model, _)| registered(model) == 0) {
            faults.push(format!("{} has options but is not registered", model.def.name));
        }
        let is_named = |table: &Registration, name: &str| {
            let def = table.model.def;
            name == def.table
                || name
                    .split_once('.')
                    .is_some_and(|(schema, rest)| def.schema == Some(schema) && rest == def.table)
        };
        for (name, _) in &self.named_options {
            if !self.tables.iter().any(|table| is_named(table, name)) {
                let names = self.tables.iter().map(|table| table.model.def.table);
                let fix = crate::config::suggest(name, names).unwrap_or("register it".to_owned());
                faults.push(format!("table {name} has options but is not registered; {fix}"));
            }
        }
        for table in &mut self.tables {
            let named = self.named_options.iter().filter(|(name, _)| is_named(table, name));
            // The name with a schema comes first.
            let named = named.max_by_key(|(name, _)| name.len());
            let own = self.options.iter().rfind(|(model, _)| model.id == table.model.id);
            let own = named.map(|named| &named.1).or(own.map(|own| &own.1));
            table.options = own.unwrap_or(&self.defaults).clone();
            faults.extend(
                table.options.fault().map(|fault| format!("{}: {fault}", table.model.def.name)),
            );
        }
        let (minute, day) = (Duration::from_secs(60), Duration::from_secs(24 * 3600));
        let settings = [
            (
                self.lease
                    .is_none_or(|lease| (Duration::from_millis(50)..=minute).contains(&lease)),
                "lease must be from 50 ms to a minute",
            ),
            (
                (Duration::from_millis(1)..=minute).contains(&self.server_options.timeout),
                "timeout must be from 1 ms to a minute",
            ),
            (
                (Duration::from_millis(50)..=day).contains(&self.schema_check_interval),
                "schema_check_interval must be from 50 ms to a day",
            ),
            (!self.value_ttl.is_zero(), "value_ttl must be above zero"),
            (self.max_bypass_reads != Some(0), "max_bypass_reads must be at least 1"),
        ];
        faults.extend(
            settings.iter().filter(|(holds, _)| !holds).map(|(_, fault)| (*fault).to_owned()),
        );
        faults.dedup();
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Config, faults.join("; ")))
        }
    }
}

impl<DB: Backend> std::fmt::Debug for Builder<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Server URLs may hold passwords.
        f.debug_struct("Builder").field("tables", &self.tables.len()).finish_non_exhaustive()
    }
}
