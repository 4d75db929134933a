//! Connects to whichever database the URL names, and runs a subcommand on it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rapidash::__admin::AdminClient;
use rapidash::{Backend, Cache, Config};
use sqlx::mysql::{MySql, MySqlConnectOptions};
use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, Postgres};
use sqlx::sqlite::{Sqlite, SqliteConnectOptions};
use sqlx::{Connection, Pool};

const TIMEOUT: Duration = Duration::from_secs(10);

const FORMS: &str = "write mysql://user:password@host/database, the same with mariadb:// or \
                     postgres://, or sqlite:path";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Database {
    /// A mysql://, mariadb://, postgres:// or sqlite: URL
    #[arg(long, global = true, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

/// What it takes to operate a cache. The ring itself comes from the control table.
#[derive(clap::Args)]
pub(crate) struct Access {
    #[command(flatten)]
    database: Database,
    /// The application's TOML configuration, for cache servers' logins and for triggers
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A cache server's URL with its login; it does not change the ring. May be repeated
    #[arg(long = "server", global = true, value_name = "URL")]
    servers: Vec<String>,
}

/// A subcommand that needs only the database.
pub(crate) trait Task {
    fn database(&self) -> &Database;

    async fn run<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()>;
}

/// A subcommand that is an admin client among the application's processes.
pub(crate) trait Errand {
    fn access(&self) -> &Access;

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()>;
}

pub(crate) async fn run(task: impl Task, json: bool) -> Result<()> {
    let url = task.database().database_url.as_deref().filter(|url| !url.is_empty());
    let url = url.context("no database is given; pass --database-url, or set DATABASE_URL")?;
    match url.split_once(':').map(|(scheme, _)| scheme) {
        Some("mysql" | "mariadb") => {
            on::<MySql>(parse::<MySqlConnectOptions>(url)?, task, json).await
        }
        Some("postgres" | "postgresql") => {
            on::<Postgres>(parse::<PgConnectOptions>(url)?, task, json).await
        }
        Some("sqlite") => {
            let options = parse::<SqliteConnectOptions>(url)?.create_if_missing(false);
            if !options.get_filename().is_file() {
                bail!("the SQLite file does not exist; correct its path in the database URL");
            }
            on::<Sqlite>(options, task, json).await
        }
        _ => bail!("the database URL has no known scheme; {FORMS}"),
    }
}

/// sqlx's own error may quote a part of the URL, and in a mistyped one any part may be the password.
fn parse<Options: FromStr>(url: &str) -> Result<Options> {
    let fix = "percent-encode any of `/?#@` in the password";
    url.parse().map_err(|_| anyhow!("the database URL is malformed; {FORMS}, and {fix}"))
}

async fn on<DB: Backend>(
    options: <DB::Connection as Connection>::Options,
    task: impl Task,
    json: bool,
) -> Result<()> {
    // A pool would keep trying a closed port, and then report only that its time is up.
    let first = tokio::time::timeout(TIMEOUT, DB::Connection::connect_with(&options)).await;
    let first = first.map_err(|_| anyhow!("no answer in {TIMEOUT:?}")).and_then(|it| Ok(it?));
    first.context("cannot connect to the database; check its URL")?.close().await?;

    let pool = PoolOptions::<DB>::new().acquire_timeout(TIMEOUT).connect_lazy_with(options);
    let done = task.run(&pool, json).await;
    // After an error, a statement may still be sending rows that nobody wants.
    let _ = tokio::time::timeout(Duration::from_secs(1), pool.close()).await;
    done
}

pub(crate) async fn visit(errand: impl Errand, json: bool) -> Result<()> {
    run(Visit(errand), json).await
}

struct Visit<E>(E);

impl<E: Errand> Task for Visit<E> {
    fn database(&self) -> &Database {
        &self.0.access().database
    }

    async fn run<DB: Backend>(&self, pool: &Pool<DB>, json: bool) -> Result<()> {
        let (access, mut settings) = (self.0.access(), Cache::builder(pool.clone()));
        if let Some(path) = &access.config {
            settings = settings.config(&Config::from_file(path)?);
        }
        let client = AdminClient::connect(settings.servers(&access.servers)).await?;
        let done = self.0.run(&client, json).await;
        client.close().await;
        done
    }
}
