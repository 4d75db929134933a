//! Failures as HTTP replies. Every text is a constant, so none can show SQL, a value or a server.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use rapidash::ErrorKind;

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) enum Error {
    Invalid(&'static str),
    NoSuchUser,
    EmailTaken,
    BalanceTooLow,
    Storage(rapidash::Error),
}

impl From<rapidash::Error> for Error {
    fn from(error: rapidash::Error) -> Self {
        Self::Storage(error)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let reply = match self {
            Self::Invalid(rule) => (StatusCode::UNPROCESSABLE_ENTITY, rule),
            Self::NoSuchUser => (StatusCode::NOT_FOUND, "no user has this id"),
            Self::EmailTaken => (StatusCode::CONFLICT, "a user has this email already"),
            Self::BalanceTooLow => (StatusCode::PAYMENT_REQUIRED, "the balance is too low"),
            Self::Storage(error) => {
                log(&error);
                reply_to(&error)
            }
        };
        reply.into_response()
    }
}

/// What a client needs to know is whether it may send the request again.
fn reply_to(error: &rapidash::Error) -> (StatusCode, &'static str) {
    let busy = (StatusCode::SERVICE_UNAVAILABLE, "the shop is busy and changed nothing; try again");
    match error.kind() {
        ErrorKind::Conflict | ErrorKind::Locked | ErrorKind::Unavailable | ErrorKind::Load => busy,
        ErrorKind::Database if matches!(error.as_sqlx(), Some(sqlx::Error::PoolTimedOut)) => busy,
        ErrorKind::CommittedUnconfirmed => {
            (StatusCode::ACCEPTED, "this is saved, and will show shortly; do not send it again")
        }
        ErrorKind::OutcomeUnknown => {
            (StatusCode::INTERNAL_SERVER_ERROR, "this may be saved; look before you send it again")
        }
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "the shop failed and changed nothing"),
    }
}

fn log(error: &rapidash::Error) {
    let kind = error.kind();
    match error.as_sqlx().and_then(sqlx::Error::as_database_error) {
        // The database's own message may quote a secret column.
        Some(refusal) => tracing::error!(?kind, code = ?refusal.code(), "a request failed"),
        None => tracing::error!(?kind, %error, "a request failed"),
    }
}
