//! The library's own connections, on which it reads whatever is stored for everyone.
//!
//! A connection of the application's pool may be in any state: an old snapshot, another search
//! path, a limit on rows. These are opened as the pool opens its own, with `after_connect`, and then
//! run nothing but the library's statements, each on a new snapshot of committed data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use sqlx::{Connection as _, Pool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::connection::Holder;
use super::identity::Identity;
use super::{Adapter, Connection};
use crate::ids::DatabaseId;
use crate::schema::catalog::{SessionSettings, TableName};
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Between attempts to connect, so that misses do not hammer a server that refuses.
const CONNECT_PAUSE: Duration = Duration::from_millis(100);

/// They are not pinged before use, so none is kept long enough for a firewall to forget it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Reserved<DB: sqlx::Database> {
    pool: Pool<DB>,
    control_table: TableName,
    /// How long the server may stay silent in a statement.
    timeout: Duration,
    permits: Arc<Semaphore>,
    state: Mutex<State<DB>>,
}

struct State<DB: sqlx::Database> {
    /// With the time of its last use, the latest last.
    idle: Vec<(DB::Connection, Arc<Opened>, Instant)>,
    /// Of the connection that was opened last. They change with the server's defaults.
    settings: SessionSettings,
    /// Why the last attempt to connect failed.
    failure: Option<Error>,
}

/// What was learned of a connection when it was opened.
pub(crate) struct Opened {
    pub(crate) identity: Identity,
    pub(crate) settings: SessionSettings,
    at: Instant,
}

/// Counts a connection as being in use.
pub(super) struct Checkout<DB: sqlx::Database> {
    home: Arc<Reserved<DB>>,
    opened: Arc<Opened>,
    _permit: OwnedSemaphorePermit,
}

impl<DB: Adapter> Reserved<DB> {
    /// Opens at most `size` connections, as they are needed.
    pub(crate) fn new(
        pool: &Pool<DB>,
        control_table: &TableName,
        size: usize,
        timeout: Duration,
    ) -> Arc<Self> {
        let state = State { idle: Vec::new(), settings: SessionSettings::default(), failure: None };
        Arc::new(Self {
            pool: pool.clone(),
            control_table: control_table.clone(),
            timeout,
            permits: Arc::new(Semaphore::new(size)),
            state: Mutex::new(state),
        })
    }

    /// Runs `work`, which must be safe to repeat, on a connection to `database`. Waiters get
    /// theirs in order, or fail after `wait`.
    pub(crate) async fn run<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        database: Option<DatabaseId>,
        wait: Duration,
        work: impl Fn(Connection<DB>) -> F,
    ) -> Result<T> {
        let acquire = || async {
            let acquired = timeout(wait, self.acquire(database)).await;
            acquired.unwrap_or_else(|_| Err(sqlx::Error::PoolTimedOut.into()))
        };
        match work(acquire().await?).await {
            // The server may have closed it while it was idle.
            Err(error) if spoils_connection(&error) => work(acquire().await?).await,
            done => done,
        }
    }

    async fn acquire(self: &Arc<Self>, database: Option<DatabaseId>) -> Result<Connection<DB>> {
        let permit = self.permits.clone().acquire_owned().await;
        let permit = permit.map_err(|_| sqlx::Error::PoolClosed)?;
        self.prune(database);
        if let Some((connection, opened, _)) = self.state.lock().idle.pop() {
            return Ok(self.check_out(Connection::new(Holder::Own(connection)), opened, permit));
        }
        // In a task, so that `after_connect` sees no caller's task-locals, and so that the
        // connection is there for the next caller if this one gives up.
        let home = self.clone();
        let opening = tokio::spawn(async move {
            let opened = home.open(database).await;
            home.state.lock().failure = opened.as_ref().err().cloned();
            match opened {
                Ok((connection, opened)) => {
                    home.state.lock().settings.clone_from(&opened.settings);
                    Ok(home.check_out(connection, opened.into(), permit))
                }
                Err(error) => {
                    tokio::spawn(tokio::time::sleep(CONNECT_PAUSE).map(|()| drop(permit)));
                    Err(error)
                }
            }
        });
        opening.await.map_err(Error::stopped("connecting"))?
    }

    fn check_out(
        self: &Arc<Self>,
        mut connection: Connection<DB>,
        opened: Arc<Opened>,
        permit: OwnedSemaphorePermit,
    ) -> Connection<DB> {
        connection.checkout = Some(Checkout { home: self.clone(), opened, _permit: permit });
        connection
    }

    async fn open(&self, database: Option<DatabaseId>) -> Result<(Connection<DB>, Opened)> {
        let opening = async {
            let mut connection = Connection::open(&self.pool, self.timeout).await?;
            let identity = Identity::read(&mut connection, &self.control_table).await?;
            if database.is_some_and(|database| database != identity.database) {
                let message = "the pool leads to a replica, or to another server than the control \
                               table's connection does; connect both to the primary";
                return Err(Error::new(ErrorKind::Config, message));
            }
            let settings = connection.session().await?.settings;
            Ok((connection, Opened { identity, settings, at: Instant::now() }))
        };
        let opened = timeout(CONNECT_TIMEOUT, opening).await;
        opened.unwrap_or_else(|_| Err(sqlx::Error::PoolTimedOut.into()))
    }

    /// Why the last attempt to connect failed, if it did.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Closes the idle connections that are old, or not to `database`.
    pub(crate) fn prune(&self, database: Option<DatabaseId>) {
        let (now, lifetime) = (Instant::now(), self.pool.options().get_max_lifetime());
        let State { idle, settings, .. } = &mut *self.state.lock();
        let unfit = idle.extract_if(.., |(_, opened, used)| {
            now > *used + IDLE_TIMEOUT
                || lifetime.is_some_and(|lifetime| now - opened.at > lifetime)
                || database.is_some_and(|database| database != opened.identity.database)
                || opened.settings != *settings
        });
        unfit.for_each(|(connection, ..)| _ = tokio::spawn(close::<DB>(connection)));
    }

    /// Closes the idle connections.
    pub(crate) async fn close(&self) {
        let idle = std::mem::take(&mut self.state.lock().idle);
        futures_util::future::join_all(idle.into_iter().map(|it| close::<DB>(it.0))).await;
    }
}

/// Says goodbye to the server, which would otherwise log an aborted connection.
async fn close<DB: sqlx::Database>(connection: DB::Connection) {
    let _ = timeout(CONNECT_TIMEOUT, connection.close()).await;
}

/// Whether the next statement on the connection would fail too.
fn spoils_connection(error: &Error) -> bool {
    use sqlx::Error::{Io, Protocol, WorkerCrashed};
    // PostgreSQL's shutdowns and outdated prepared statements, and MySQL's lost connections.
    error.has_state(&["57P", "0A000", "08", "70100"])
        || matches!(error.as_sqlx(), Some(Io(_) | Protocol(_) | WorkerCrashed))
}

impl<DB: sqlx::Database> Checkout<DB> {
    pub(super) fn timeout(&self) -> Duration {
        self.home.timeout
    }

    pub(super) fn give_back(self, connection: DB::Connection, failure: Option<&Error>) {
        let idle = &mut self.home.state.lock().idle;
        if failure.is_some_and(spoils_connection) {
            // The others have most likely met the same fate.
            idle.clear();
        } else {
            idle.push((connection, self.opened.clone(), Instant::now()));
        }
    }
}

impl<DB: Adapter> Connection<DB> {
    /// A new connection that is no part of `pool`, and on which each statement reads a new
    /// snapshot. The server gives up waiting for a lock before `timeout`, where it can be told to.
    pub(crate) async fn open(pool: &Pool<DB>, timeout: Duration) -> Result<Self> {
        // Only a pool runs `after_connect`. Its options are read anew, as passwords get rotated.
        let options = pool.options().clone().min_connections(0).max_connections(1);
        let options = options.idle_timeout(None).max_lifetime(None);
        let pool = options.connect_lazy_with((*pool.connect_options()).clone());
        let mut connection = Self::new(Holder::Own(pool.acquire().await?.detach()));
        DB::reset_session(&mut connection, timeout).await?;
        Ok(connection)
    }

    /// What was learned when it was opened, if it is reserved.
    pub(crate) fn opened(&self) -> Result<&Opened> {
        let opened = self.checkout.as_ref().map(|checkout| &*checkout.opened);
        opened.ok_or_else(|| Error::new(ErrorKind::Database, "the connection is not reserved"))
    }

    /// Closes a reserved connection rather than keeping it for the next use.
    pub(crate) async fn discard(mut self) {
        if let Some(Holder::Own(connection)) = self.idle.take() {
            close::<DB>(connection).await;
        }
    }
}
