//! The database under the application, as an operator reaches it.

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};

use crate::Result;
use crate::traffic::{ACCOUNTS, TEAM};

pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    pub(crate) async fn create(url: String) -> Result<Self> {
        let database = Self { url };
        if database.url.starts_with("sqlite:") {
            database.run("PRAGMA journal_mode = WAL").await?;
        }
        let accounts =
            (0..ACCOUNTS).map(|id| format!("({id}, '{id}@example.com', {}, 0)", id / TEAM));
        let sql = format!(
            "CREATE TABLE accounts (id BIGINT NOT NULL PRIMARY KEY, email VARCHAR(40) NOT NULL UNIQUE,
                 team BIGINT NOT NULL, version BIGINT NOT NULL);
             CREATE INDEX accounts_team ON accounts (team);
             CREATE TABLE plans (id BIGINT NOT NULL PRIMARY KEY, version BIGINT NOT NULL);
             INSERT INTO plans VALUES (0, 0);
             INSERT INTO accounts VALUES {}",
            Vec::from_iter(accounts).join(", ")
        );
        database.run(&sql).await?;
        Ok(database)
    }

    pub(crate) async fn run(&self, sql: &str) -> sqlx::Result<()> {
        let (url, sql) = (&self.url, sqlx::raw_sql(AssertSqlSafe(sql)));
        match url.split(':').next() {
            Some("mysql") => _ = sql.execute(&mut MySqlConnection::connect(url).await?).await?,
            Some("postgres") => _ = sql.execute(&mut PgConnection::connect(url).await?).await?,
            _ => _ = sql.execute(&mut SqliteConnection::connect(url).await?).await?,
        }
        Ok(())
    }

    pub(crate) async fn has_change_log(&self) -> Result<bool> {
        match self.run("SELECT 1 FROM rapidash_changes").await {
            Err(sqlx::Error::Database(error)) if error.message().contains("rapidash_changes") => {
                Ok(false)
            }
            found => Ok(found.map(|()| true)?),
        }
    }
}
