//! Checks a cache's settings, and starts it.

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::Pool;

use super::{Builder, LEASES, SCHEMA_CHECK_INTERVALS};
use crate::cache::{Cache, Shared};
use crate::cluster::servers::Credentials;
use crate::cluster::{self, Control, Env, Member, Settings};
use crate::coherence::{EntryReader, Invalidator};
use crate::database::change_log::{ChangeLog, log_name};
use crate::database::control::{self, ControlTable};
use crate::database::{Backend, Connection, Connections, ServerInfo, migrate};
use crate::engine::{Engine, Level, ModelId, Registration, SchemaWatch, Tables};
use crate::last_level::{OneOffStore, Remote};
use crate::routing::sets::require_set;
use crate::suggest::suggest;
use crate::{Error, ErrorKind, Result};

/// How many hits the verifier compares at once. It skips those that it has no room for.
const VERIFIERS: usize = 2;

impl<DB: Backend> Builder<DB> {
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
        if self.installs_triggers {
            migrate(&self.pool).await?;
        }
        let (server, search_path) = Self::bind_tables(&self.pool, &mut self.tables).await?;
        let cached = self.tables.iter().filter(|table| table.level == Level::Second);
        let pinned = self.pins.patterns.iter().map(|(_, set)| set).chain([&self.pins.otherwise]);
        let sets = cached.map(|table| &table.options.server_set);
        let sets: Vec<_> = sets.chain(pinned.filter(|set| !set.is_empty())).cloned().collect();
        // Before the ring is touched, which would take the missing set from every process.
        if !servers.is_empty() {
            sets.iter().try_for_each(|set| require_set(&servers, set))?;
        }
        let control_table = control::table_name(&server.schema);
        let pool_size = self.pool.options().get_max_connections() as usize;
        let reserved = match self.max_bypass_reads {
            Some(reads) => reads.min(pool_size.max(2)),
            None => (pool_size / 2).clamp(2, 8),
        };
        let control_pool = self.control_pool.as_ref().unwrap_or(&self.pool);
        let control = ControlTable::new(control_pool, control_table.clone());
        let database =
            Connections::new(self.pool, &control_table, reserved, server.capabilities, &observer);
        if self.control_pool.is_some() {
            require_one_server(&database, &control).await?;
        }
        let tables = Tables {
            registrations: self.tables,
            declarations: self.triggers,
            installs_triggers: self.installs_triggers,
        };
        let (mut watch, registry) =
            SchemaWatch::begin(&database, tables, log_name(&control_table), observer.clone())
                .await?;

        let credentials = Credentials::new(addresses, self.server_options);
        let known = credentials.clone();
        let settings = Settings {
            env: Env::system(),
            observer: observer.clone(),
            control: Box::new(control),
            open: Box::new(move |name| known.open(name)),
            reads_log: watch.log_is_in_use(),
        };
        let member = Member::new(servers, self.lease, registry.declared());
        let cluster = cluster::join(settings, member).await?;
        let remote = Remote::shared(cluster.clone(), &self.pins.otherwise);
        let engine = Arc::new(Engine {
            entries: EntryReader::new(&cluster),
            invalidator: Invalidator::new(&cluster),
            cluster,
            database: database.into(),
            registry: arc_swap::ArcSwap::from_pointee(registry),
            watch,
            change_log: ChangeLog::new(DB::DIALECT, &control_table),
            control_table,
            search_path,
            on_mismatch: self.on_mismatch,
            verifying: Arc::new(tokio::sync::Semaphore::new(VERIFIERS)),
            suspects: Mutex::default(),
        });
        let cache = Cache(Arc::new(Shared {
            values: OneOffStore::new(remote, self.pins, self.value_ttl),
            engine,
            hooks: self.hooks,
            retry: self.retry,
            servers: credentials,
        }));
        sets.iter().try_for_each(|set| require_set(cache.0.engine.cluster.view().vnodes(), set))?;
        cache.0.engine.catch_up().await?;
        cache.0.engine.invalidator.start_relay();
        cache.0.engine.watch_schema(self.schema_check_interval);
        for load in self.loads {
            load(cache.clone()).await?;
        }
        Ok(cache)
    }

    /// Checks one of the pool's sessions, and binds each struct for good to the table that its name
    /// means there. Returns that session's search path too.
    async fn bind_tables(
        pool: &Pool<DB>,
        tables: &mut [Registration],
    ) -> Result<(ServerInfo, String)> {
        let connection = &mut Connection::acquire(pool).await?;
        // Trimming the change log is a write too.
        let writes = tables.iter().any(|it| it.level != Level::First || !it.options.sole_writer);
        refuse_any(&DB::unsupported(connection, writes).await?)?;
        let server = DB::describe_server(connection).await?;
        if !server.has_control_table {
            let message = "the control table rapidash_control is missing; call rapidash::migrate(&pool), or run the SQL in migrations/";
            return Err(Error::new(ErrorKind::Schema, message));
        }
        let names: Vec<_> = tables.iter().map(|table| table.model.def.table).collect();
        for (table, schema) in tables.iter_mut().zip(DB::schemas_of(connection, &names).await?) {
            table.schema = Some(schema);
        }
        Ok((server, connection.session().await?.search_path))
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
            let qualified = def.schema.map(|schema| (schema, def.table));
            name == def.table || qualified.is_some() && name.split_once('.') == qualified
        };
        for (name, _) in &self.named_options {
            if !self.tables.iter().any(|table| is_named(table, name)) {
                let names = self.tables.iter().map(|table| table.model.def.table);
                let fix = suggest(name, names).unwrap_or("register it".to_owned());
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
            table.options.sole_writer |= self.is_sole_writer;
            let name = table.model.def.name;
            faults.extend(table.options.fault().map(|fault| format!("{name}: {fault}")));
        }
        let bad_lease = self.lease.is_some_and(|lease| !LEASES.contains(&lease));
        let bad_interval = !SCHEMA_CHECK_INTERVALS.contains(&self.schema_check_interval);
        let settings = [
            bad_lease.then_some("lease must be from 50 ms to a minute"),
            bad_interval.then_some("schema_check_interval must be from 50 ms to a day"),
            self.value_ttl.is_zero().then_some("value_ttl must be above zero"),
            (self.max_bypass_reads == Some(0)).then_some("max_bypass_reads must be at least 1"),
            self.server_options.fault(),
        ];
        faults.extend(settings.into_iter().flatten().map(str::to_owned));
        faults.dedup();
        refuse_any(&faults)
    }
}

fn refuse_any(faults: &[String]) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Config, faults.join("; "))) }
}

/// Rows that were read from a replica would be cached after the writes that outdate them.
async fn require_one_server<DB: Backend>(
    database: &Connections<DB>,
    control: &ControlTable<DB>,
) -> Result<()> {
    let primary = Some(control.read(None).await?.database);
    database.reserved.run(primary, database.acquire_timeout(), async |_| Ok(())).await
}
