//! Users, in the second level.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use rapidash::prelude::*;
use rapidash::{Backend, ErrorKind};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::models::{NewUser, User};
use crate::shop::Shared;

const WELCOME_CREDIT: i64 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignUp {
    name: String,
    email: String,
}

impl SignUp {
    fn validate(self) -> Result<NewUser> {
        let name = self.name.trim();
        if !(1..=40).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(Error::Invalid("name must be 1 to 40 printable characters"));
        }
        // Only some databases ignore case in a unique key.
        let email = self.email.to_ascii_lowercase();
        let has_parts = email.split_once('@').is_some_and(|(a, b)| !a.is_empty() && !b.is_empty());
        if !has_parts || email.len() > 254 || !email.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid("email must be an ASCII address of up to 254 characters"));
        }
        Ok(NewUser { name: name.into(), email, balance: WELCOME_CREDIT, spent: 0 })
    }
}

pub(crate) async fn create<DB: Backend>(
    State(shop): Shared<DB>,
    Json(form): Json<SignUp>,
) -> Result<(StatusCode, Json<User>)> {
    match shop.cache.insert(form.validate()?).await {
        Ok(user) => Ok((StatusCode::CREATED, Json(user))),
        Err(error) if error.kind() == ErrorKind::UniqueViolation => Err(Error::EmailTaken),
        Err(error) => Err(error.into()),
    }
}

pub(crate) async fn show<DB: Backend>(
    State(shop): Shared<DB>,
    Path(id): Path<i64>,
) -> Result<Json<User>> {
    User::find(id).fetch_optional(&shop.cache).await?.map(Json).ok_or(Error::NoSuchUser)
}
