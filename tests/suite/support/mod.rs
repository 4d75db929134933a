//! A fresh database for each test, and the fixture that most of them share.

mod database;

use std::time::Duration;

pub(crate) use database::{Kind, TestDb, connect, create_on, is_oracle, through_pgbouncer};
pub(crate) use rapidash::prelude::*;
use rapidash::{Builder, Query, Stats, TableOptions};
pub(crate) use rapidash::{ErrorKind, Level, Model};
pub(crate) use rapidash_testkit::{Product, Proxy, Server};
use sqlx::Pool;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Store {
    Memory,
    Memcached,
    Redis,
}

impl Store {
    pub(crate) fn product(self) -> Option<Product> {
        match self {
            Self::Memory => None,
            Self::Memcached => Some(Product::Memcached),
            Self::Redis => Some(Product::Redis),
        }
    }
}

/// Makes a test of each `async fn<DB>(World<DB>)` for each pair of a database and a store.
macro_rules! matrix {
    (everywhere: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@local $test);
            matrix!(@servers $test: sqlite_memcached Sqlite Memcached, sqlite_redis Sqlite Redis,
                mysql_memory MySql Memory, mysql_memcached MySql Memcached, mysql_redis MySql Redis,
                postgres_memory Postgres Memory, postgres_memcached Postgres Memcached, postgres_redis Postgres Redis);
        }
    )*};
    // For tests of several processes or of faults, which `memory://` cannot have.
    (cache_servers: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: sqlite_memcached Sqlite Memcached, sqlite_redis Sqlite Redis,
                mysql_memcached MySql Memcached, mysql_redis MySql Redis,
                postgres_memcached Postgres Memcached, postgres_redis Postgres Redis);
        }
    )*};
    (database_servers: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: mysql_memcached MySql Memcached, mysql_redis MySql Redis,
                postgres_memcached Postgres Memcached, postgres_redis Postgres Redis);
        }
    )*};
    // For tests in which the store plays no part.
    (databases: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@local $test);
            matrix!(@servers $test: mysql_memcached MySql Memcached, postgres_redis Postgres Redis);
        }
    )*};
    (each_database_server: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: mysql_memcached MySql Memcached, postgres_redis Postgres Redis);
        }
    )*};
    (mysql: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: mysql_memcached MySql Memcached);
        }
    )*};
    (postgres: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: postgres_redis Postgres Redis);
        }
    )*};
    (sqlite: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@local $test);
        }
    )*};
    (stores: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@local $test);
            matrix!(@servers $test: sqlite_memcached Sqlite Memcached, sqlite_redis Sqlite Redis);
        }
    )*};
    (store_servers: $($test:ident),* $(,)?) => {$(
        mod $test {
            matrix!(@servers $test: sqlite_memcached Sqlite Memcached, sqlite_redis Sqlite Redis);
        }
    )*};
    (@local $test:ident) => {
        #[test]
        fn sqlite_memory() {
            $crate::support::run::<sqlx::Sqlite, _>($crate::support::Store::Memory, super::$test);
        }
    };
    (@servers $test:ident: $($name:ident $database:ident $store:ident),*) => {$(
        #[test]
        #[ignore = "needs servers; run scripts/test"]
        fn $name() {
            $crate::support::run::<sqlx::$database, _>($crate::support::Store::$store, super::$test);
        }
    )*};
}

pub(crate) fn run<DB: TestDb, F: Future<Output = ()>>(store: Store, test: fn(World<DB>) -> F) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    runtime.block_on(async {
        let url = match DB::product() {
            Some(product) => create_on::<DB>(Server::shared(product)).await,
            None => format!("sqlite://{}?mode=rwc", folder.path().join("test.db").display()),
        };
        let world = World::open(url, store).await;
        tokio::time::timeout(Duration::from_secs(900), Box::pin(test(world)))
            .await
            .expect("the test hung");
    });
}

/// For tests that wait for leases to pass.
pub(crate) const SHORT_LEASE: Duration = Duration::from_millis(400);

pub(crate) struct World<DB: TestDb> {
    pub(crate) url: String,
    pub(crate) pool: Pool<DB>,
    pub(crate) store: Store,
    pub(crate) servers: Vec<String>,
    /// Long by default, so that a busy machine cannot make a view lapse and change a count.
    pub(crate) lease: Duration,
    /// Leaves every setting as users get it, the lease too.
    pub(crate) has_defaults: bool,
    /// Whether cached tables get our triggers. Otherwise the cache is their sole writer.
    pub(crate) is_followed: bool,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "users", unique(email), index(team_id))]
pub(crate) struct User {
    #[rapidash(primary_key, default)]
    pub(crate) id: i64,
    pub(crate) email: String,
    pub(crate) team_id: Option<i32>,
    pub(crate) n: Option<i32>,
}

pub(crate) const USERS: &str =
    "CREATE TABLE users (id {id}, email VARCHAR(255) NOT NULL UNIQUE, team_id INT, n INT);
    CREATE INDEX users_team ON users (team_id);
    INSERT INTO users (email, team_id, n) VALUES ('a@x', 10, 0)";

pub(crate) fn user(id: i64, email: &str, team_id: i32, n: i32) -> User {
    User { id, email: email.into(), team_id: Some(team_id), n: Some(n) }
}

pub(crate) fn new_user(email: &str, team_id: i32) -> NewUser {
    NewUser { id: None, email: email.into(), team_id: Some(team_id), n: Some(0) }
}

pub(crate) fn by_email(email: &str) -> Query<User> {
    User::query().filter(User::EMAIL.eq(email))
}

pub(crate) fn in_team(team: i32) -> Query<User> {
    User::query().filter(User::TEAM_ID.eq(team)).order_by(User::ID.asc())
}

pub(crate) async fn set_n<DB: TestDb>(cache: &Cache<DB>, id: i64, n: i32) {
    assert_eq!(User::find(id).update().set(User::N.to(n)).execute(cache).await.unwrap(), 1);
}

pub(crate) async fn n_of<DB: TestDb>(cache: &Cache<DB>, id: i64) -> i32 {
    User::find(id).fetch_one(cache).await.unwrap().n.unwrap()
}

impl<DB: TestDb> World<DB> {
    pub(crate) async fn open(url: String, store: Store) -> Self {
        let servers = vec![
            store.product().map_or("memory://".into(), |product| Server::shared(product).url()),
        ];
        let world = Self {
            pool: connect(&url, 8).await,
            url,
            store,
            servers,
            lease: Duration::from_secs(60),
            has_defaults: false,
            is_followed: std::env::var_os("RAPIDASH_TEST_FOLLOWED").is_some(),
        };
        if DB::KIND == Kind::Sqlite {
            world.sql("PRAGMA journal_mode = WAL").await;
        }
        rapidash::migrate(&world.pool).await.unwrap();
        world
    }

    pub(crate) fn followed(self) -> Self {
        Self { is_followed: true, ..self }
    }

    /// The schema of unqualified names.
    pub(crate) fn schema(&self) -> &str {
        DB::pick(self.url.rsplit('/').next().unwrap(), "public", "main")
    }

    pub(crate) fn with_short_lease(self) -> Self {
        Self { lease: SHORT_LEASE, ..self }
    }

    /// Runs SQL around the cache. `{id}` stands for a 64-bit key that the database assigns.
    pub(crate) async fn sql(&self, sql: &str) {
        let id = DB::pick(
            "BIGINT PRIMARY KEY AUTO_INCREMENT",
            "BIGINT PRIMARY KEY GENERATED BY DEFAULT AS IDENTITY",
            "INTEGER PRIMARY KEY",
        );
        let done = DB::run(&mut self.pool.acquire().await.unwrap(), &sql.replace("{id}", id)).await;
        done.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub(crate) async fn ints(&self, sql: &str) -> Vec<i64> {
        DB::ints(&mut self.pool.acquire().await.unwrap(), sql).await
    }

    pub(crate) fn builder(&self) -> Builder<DB> {
        self.builder_on(self.pool.clone()).servers(&self.servers)
    }

    /// With no servers. Nothing that depends on chance or on the machine's speed is left on.
    pub(crate) fn builder_on(&self, pool: Pool<DB>) -> Builder<DB> {
        let builder = Cache::builder(pool);
        let builder =
            if self.is_followed { builder.install_triggers() } else { builder.sole_writer() };
        if self.has_defaults {
            return builder;
        }
        let builder =
            builder.lease(self.lease).timeout(Duration::from_secs(10)).default_options(options());
        builder
            .breaker(rapidash::Breaker::disabled())
            .schema_check_interval(Duration::from_secs(3600))
    }

    /// Fails if a write has fenced a server or invalidated a whole table. With the defaults, a pause
    /// of the machine can rightly cause either.
    #[track_caller]
    pub(crate) fn assert_invalidated_by_key(&self, cache: &Cache<DB>) {
        let Stats { fences, table_invalidations, .. } = cache.stats();
        assert!(self.has_defaults || fences + table_invalidations == 0, "{:?}", cache.stats());
    }

    /// Creates `users`, and a cache of it.
    pub(crate) async fn users(&self) -> Cache<DB> {
        self.sql(USERS).await;
        self.builder().read_write::<User>().warm_up().await.unwrap()
    }

    /// A second process. `memory://` has only one, so there it is `first` again.
    pub(crate) async fn other(&self, first: &Cache<DB>) -> Cache<DB> {
        if self.store == Store::Memory {
            return first.clone();
        }
        let builder = self.builder_on(connect(&self.url, 8).await).servers(&self.servers);
        builder.read_write::<User>().warm_up().await.unwrap()
    }

    /// A proxy in front of the database, and a pool that goes through it.
    pub(crate) async fn proxied_pool(&self, connections: u32) -> (Proxy, Pool<DB>) {
        let proxy = Proxy::start(Server::shared(DB::product().unwrap()).port()).await;
        let pool = connect(&proxy.rewrite(&self.url), connections).await;
        (proxy, pool)
    }

    /// Puts a proxy in front of the cache server, for every cache that is built from here on.
    pub(crate) async fn proxy_store(&mut self) -> Proxy {
        let server = Server::shared(self.store.product().unwrap());
        let proxy = Proxy::start(server.port()).await;
        self.servers = vec![proxy.url(server)];
        proxy
    }

    /// A world like this one on a database server of its own, to stop or to reconfigure.
    pub(crate) async fn on_own_server(&self, args: &[&str]) -> (Server, Self) {
        let server = Server::builder(DB::product().unwrap()).args(args.iter().copied()).start();
        let world = Self::open(server.direct_url("rapidash"), self.store).await;
        (server, Self { lease: self.lease, is_followed: self.is_followed, ..world })
    }

    /// The database's URL around any pooler, for tests that leave state in a session.
    pub(crate) fn direct_url(&self) -> String {
        let name = self.url.rsplit('/').next().unwrap();
        DB::product().map_or(self.url.clone(), |product| Server::shared(product).direct_url(name))
    }

    /// Gives this test cache servers of its own, to kill or to count on.
    pub(crate) fn own_servers(&mut self, count: usize) -> Vec<Server> {
        let servers: Vec<_> =
            (0..count).map(|_| Server::start(self.store.product().unwrap())).collect();
        self.servers = servers.iter().map(Server::url).collect();
        servers
    }
}

pub(crate) fn options() -> TableOptions {
    TableOptions::default().verify(0.0)
}

/// What `work` adds to the cache's counts.
pub(crate) async fn counting<DB: TestDb, T>(
    cache: &Cache<DB>,
    work: impl IntoFuture<Output = T>,
) -> (T, Stats) {
    let before = cache.stats();
    let result = work.await;
    (result, cache.stats() - before)
}

/// Polls until `holds`, and fails if it never does.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(tokio::time::Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// The result of the first round that takes less than `limit`, for what holds only while the library
/// does not lose patience.
pub(crate) async fn within<T>(limit: Duration, mut round: impl AsyncFnMut() -> T) -> T {
    for _ in 0..20 {
        let started = tokio::time::Instant::now();
        let result = round().await;
        if started.elapsed() < limit {
            return result;
        }
    }
    panic!("no round took less than {limit:?}");
}

/// The status by a view that has not lapsed.
pub(crate) async fn current_status<DB: TestDb>(cache: &Cache<DB>) -> rapidash::Status {
    let mut status = cache.status();
    eventually("a current view", async || {
        status = cache.status();
        status.current
    })
    .await;
    status
}

/// Reads until the query is a hit that asks nothing of the database, and checks every answer.
pub(crate) async fn warm<DB: TestDb, T>(cache: &Cache<DB>, query: Query<T>, expected: &[T])
where
    T: Model + PartialEq + std::fmt::Debug,
{
    eventually(&format!("a hit for {query:?}"), async || {
        let (rows, used) = counting(cache, query.clone().fetch_all(cache)).await;
        assert_eq!(rows.unwrap(), expected, "{query:?}");
        used.hits > 0 && used.queries + used.misses + used.bypasses == 0
    })
    .await;
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(
    result: rapidash::Result<T>,
    kind: ErrorKind,
    says: &str,
) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(says), "{error:?}");
}
