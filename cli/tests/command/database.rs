//! An empty database of each kind, reached through plain sqlx.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rapidash_testkit::{Product, Server};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    MySql,
    Postgres,
    Sqlite,
}

pub(crate) const KINDS: [Kind; 3] = [Kind::MySql, Kind::Postgres, Kind::Sqlite];

pub(crate) struct Database {
    pub(crate) kind: Kind,
    pub(crate) url: String,
    pub(crate) folder: tempfile::TempDir,
}

impl Database {
    pub(crate) async fn new(kind: Kind) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (name, folder) =
            (format!("test_{}", NEXT.fetch_add(1, Relaxed)), tempfile::tempdir().unwrap());
        let server = Server::shared(match kind {
            Kind::MySql => Product::MySql,
            Kind::Postgres => Product::Postgres,
            Kind::Sqlite => {
                let url = format!("sqlite:{}?mode=rwc", folder.path().join(name).display());
                let database = Self { kind, url, folder };
                database.run("PRAGMA journal_mode = WAL").await;
                return database;
            }
        });
        let admin = Self { kind, url: server.direct_url("rapidash"), folder };
        admin.run(&format!("CREATE DATABASE {name}")).await;
        Self { url: server.direct_url(&name), ..admin }
    }

    /// One with all the names, types and keys that make structs hard to write.
    pub(crate) async fn awkward(kind: Kind) -> Self {
        let (database, common) = (Self::new(kind).await, include_str!("../schemas/common.sql"));
        let script = match kind {
            Kind::MySql => common.replace('"', "`") + include_str!("../schemas/mysql.sql"),
            Kind::Postgres => [common, include_str!("../schemas/postgres.sql")].concat(),
            Kind::Sqlite => [common, include_str!("../schemas/sqlite.sql")].concat(),
        };
        database.run(&script).await;
        database
    }

    /// Runs SQL around the library.
    pub(crate) async fn run(&self, sql: &str) {
        macro_rules! on {
            ($connection:ty) => {{
                let mut connection = <$connection>::connect(&self.url).await.unwrap();
                let done = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
                done.unwrap_or_else(|error| panic!("{:?}: {error}", self.kind));
                connection.close().await.unwrap();
            }};
        }
        match self.kind {
            Kind::MySql => on!(MySqlConnection),
            Kind::Postgres => on!(PgConnection),
            Kind::Sqlite => on!(SqliteConnection),
        }
    }
}
