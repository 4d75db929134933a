//! One error type, with a kind that tells the caller what to do next.

use std::fmt;
use std::sync::Arc;

/// The result of a fallible Rapidash call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that decide what to do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another transaction got there first: a row changed since it was read, a deadlock or a
    /// serialization failure. Nothing was committed, and running the transaction again is safe.
    Conflict,
    /// A lock was not available in time, or at once under `nowait`.
    Locked,
    /// A write would have duplicated a primary or unique key.
    UniqueViolation,
    /// The row that the call needs does not exist.
    NotFound,
    /// An earlier statement failed or was cancelled, so the transaction can only roll back.
    Aborted,
    /// The connection failed during `COMMIT`. The transaction may or may not have committed.
    OutcomeUnknown,
    /// The transaction committed, but neither the cache nor the control table could be told yet.
    /// Other processes may read the old rows until a background retry gets through.
    CommittedUnconfirmed,
    /// A struct does not match its table, or the control table is missing.
    Schema,
    /// A setting or a server URL is wrong.
    Config,
    /// The call is not allowed, such as a write to a read-only table.
    Usage,
    /// A value could not be converted between its Rust type and its stored form.
    Conversion,
    /// A cache server did not confirm a last-level write or a flush, or did not answer when it was
    /// added. Rows never fail this way.
    Unavailable,
    /// A keyspace's loader failed, panicked or timed out.
    Load,
    /// Any other error from the database; see [`Error::as_sqlx`].
    Database,
}

/// An error from Rapidash or from the database beneath it.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), source: None }))
    }

    pub(crate) fn caused(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::boxed(kind, message, Box::new(source))
    }

    pub(crate) fn boxed(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: Box<dyn std::error::Error + Send + Sync>,
    ) -> Self {
        let message = format!("{message}: {source}");
        Self(Arc::new(Inner { kind, message, source: Some(source) }))
    }

    /// For database work whose task panicked or lost its runtime.
    pub(crate) fn stopped(work: &str) -> impl FnOnce(tokio::task::JoinError) -> Self {
        move |error| Self::caused(ErrorKind::Database, format!("{work} was stopped"), error)
    }

    pub(crate) fn unknown_outcome(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        let message = "the transaction may or may not have committed";
        Self::caused(ErrorKind::OutcomeUnknown, message, source)
    }

    /// An error of kind [`ErrorKind::Conversion`], for hand-written [`Field`](crate::Field)s.
    pub fn conversion(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conversion, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether nothing was committed and running the whole transaction again may succeed.
    pub fn is_retryable(&self) -> bool {
        self.kind() == ErrorKind::Conflict
    }

    /// Whether no connection was to be had in time.
    pub(crate) fn is_pool_timeout(&self) -> bool {
        matches!(self.as_sqlx(), Some(sqlx::Error::PoolTimedOut))
    }

    /// Whether the database replied with an SQLSTATE that starts with one of these.
    pub(crate) fn has_state(&self, states: &[&str]) -> bool {
        let code = self.as_sqlx().and_then(|error| error.as_database_error()?.code());
        code.is_some_and(|code| states.iter().any(|state| code.starts_with(state)))
    }

    /// The sqlx error behind this one, if there is one.
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        let source = self.0.source.as_ref()?;
        source.downcast_ref().or_else(|| source.downcast_ref::<Self>()?.as_sqlx())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let kind = match &error {
            sqlx::Error::RowNotFound => ErrorKind::NotFound,
            sqlx::Error::Database(error) => classify(error.as_ref()),
            _ => ErrorKind::Database,
        };
        Self(Arc::new(Inner { kind, message: error.to_string(), source: Some(Box::new(error)) }))
    }
}

fn classify(error: &dyn sqlx::error::DatabaseError) -> ErrorKind {
    if error.is_unique_violation() {
        return ErrorKind::UniqueViolation;
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        match error.number() {
            // MariaDB's "record has changed since last read".
            1020 => return ErrorKind::Conflict,
            // Lock wait timeout, and MySQL's NOWAIT.
            1205 | 3572 => return ErrorKind::Locked,
            _ => {}
        }
    }
    match error.code().as_deref() {
        // Serialization failure, deadlock, and the forms of SQLITE_BUSY and SQLITE_LOCKED.
        Some("40001" | "40P01" | "5" | "6" | "261" | "262" | "517") => ErrorKind::Conflict,
        Some("55P03") => ErrorKind::Locked,
        Some("25P02") => ErrorKind::Aborted,
        _ => ErrorKind::Database,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print this form, so a list of mismatches must stay readable in it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
