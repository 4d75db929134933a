//! What the `rapidash` command needs from the library's private parts. It works without structs.
#![allow(missing_docs, reason = "no public API: fields that explain themselves go without")]

mod describe;
mod migration;
mod operate;
mod removal;
mod selection;
mod status;
mod tables;
mod types;
mod verify;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;

pub use describe::{Column, Index, Supply, Table, describe};
pub use migration::{Migration, Triggers, migration};
pub use removal::{remove_log, remove_triggers};
pub use status::{IndexReport, Report, ServerReport, TableReport};
pub use types::Mapping;
pub use verify::{Progress, Verification};

use crate::cluster::servers::Credentials;
use crate::cluster::{Cluster, Env, Settings};
use crate::database::control::{self, ControlTable};
use crate::database::{Backend, Connection};
use crate::engine::dependencies::DeclaredTrigger;
use crate::observe::printable;
use crate::routing::sets::is_in_process;
use crate::store::{ServerOptions, StoreError};
use crate::{Builder, Error, ErrorKind, Result};

/// Longer than an application's, since nobody waits for a page and the command may be far away.
const TIMEOUT: Duration = Duration::from_secs(3);

const PRIVATE: &str = "it is in the memory of one process";

/// Operates a cache from beside its running processes.
pub struct AdminClient<DB: Backend> {
    pool: Pool<DB>,
    cluster: Arc<Cluster>,
    credentials: Arc<Credentials>,
    triggers: Vec<DeclaredTrigger>,
}

impl<DB: Backend> AdminClient<DB> {
    /// Reads the shared state. Of `settings` it takes the servers' credentials and the triggers.
    pub async fn connect(settings: Builder<DB>) -> Result<Self> {
        let Builder { pool, servers, triggers, .. } = settings;
        let options = ServerOptions { timeout: TIMEOUT, ..ServerOptions::default() };
        let (observer, credentials) =
            (options.observer.clone(), Credentials::new(servers.resolve()?.0, options));
        let server = DB::describe_server(&mut Connection::acquire(&pool).await?).await?;
        if !server.has_control_table {
            let message = "the control table rapidash_control is missing; run `rapidash migrate`";
            return Err(Error::new(ErrorKind::Schema, message));
        }
        let known = credentials.clone();
        let settings = Settings {
            env: Env::system(),
            observer,
            reads_log: server.has_change_log,
            control: Box::new(ControlTable::new(&pool, control::table_name(&server.schema))),
            // Opening `memory://` would make another store of that name.
            open: Box::new(move |name| match is_in_process(name) {
                true => Err(StoreError::Unavailable(PRIVATE.to_owned())),
                false => known.open(name),
            }),
        };
        Ok(Self { cluster: Cluster::connect(settings, None).await?, pool, credentials, triggers })
    }

    /// Closes its connections to the control table.
    pub async fn close(self) {
        self.cluster.tasks.abandoned.cancel();
        self.cluster.control.close().await;
    }
}

/// Why a server gave no answer, in words that follow its name.
fn cause(error: &StoreError) -> String {
    match error {
        StoreError::Unavailable(cause) => cause.clone(),
        other => other.to_string(),
    }
}

/// The message may hold users' names.
fn usage(message: &str) -> Error {
    Error::new(ErrorKind::Usage, printable(message))
}
