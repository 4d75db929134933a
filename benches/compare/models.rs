//! The rows that the cases read and write.

use chrono::NaiveDateTime;
use rapidash::Rapidash;
use sqlx::FromRow;

pub(crate) const LOGINS: i64 = 10_000;
pub(crate) const LOGINS_PER_USER: i64 = 10;
pub(crate) const USERS: i64 = LOGINS / LOGINS_PER_USER;

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "user_logins", unique(user_id, user_session_id), index(user_id))]
pub(crate) struct UserLogin {
    #[rapidash(primary_key, generated)]
    pub(crate) id: i64,
    pub(crate) user_id: i64,
    pub(crate) user_session_id: i64,
    pub(crate) name: String,
    pub(crate) visits: i32,
    pub(crate) created_at: NaiveDateTime,
    pub(crate) updated_at: NaiveDateTime,
}

macro_rules! event {
    ($name:ident, $table:tt) => {
        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = $table, unique(event_id, start_week), index(end_week))]
        pub(crate) struct $name {
            #[rapidash(primary_key)]
            pub(crate) id: i64,
            pub(crate) event_id: i64,
            pub(crate) term: String,
            pub(crate) start_week: i32,
            pub(crate) end_week: i32,
            pub(crate) created_at: NaiveDateTime,
            pub(crate) updated_at: NaiveDateTime,
        }
    };
}

event!(Event, "events");
event!(SparseEvent, "sparse_events");
event!(PastEvent, "past_events");
