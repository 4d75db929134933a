//! How every connection to Redis logs in.

use redis::{ErrorKind, RedisConnectionInfo, RedisError};

use crate::store::StoreError;
use crate::store::address::Endpoint;
use crate::store::link::unavailable;

pub(super) fn info(endpoint: &Endpoint) -> RedisConnectionInfo {
    let mut login =
        RedisConnectionInfo::default().set_db(endpoint.database.into()).set_skip_set_lib_name();
    if let Some(credentials) = &endpoint.credentials {
        login = login.set_password(&credentials.password);
        if !credentials.user.is_empty() {
            login = login.set_username(&credentials.user);
        }
    }
    login
}

pub(super) fn error(error: RedisError) -> StoreError {
    match error.kind() {
        // The server's own words can quote the password.
        ErrorKind::AuthenticationFailed => unavailable("it refused the user or password"),
        _ => unavailable(error),
    }
}
