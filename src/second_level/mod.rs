//! The second level: rows in cache servers, read through and written through.

mod capture;
mod cascade;
mod declared;
mod delete;
mod foreign_indexes;
mod insert;
mod invalidate;
mod lend;
mod load;
mod notes;
mod plan;
mod read;
mod read_set;
mod session;
mod session_state;
mod unread;
mod update;
mod verify;
mod write;
mod writer;

pub(crate) use capture::Capture;
pub use declared::Writes;
pub(crate) use insert::NewValues;
pub(crate) use invalidate::{invalidate_rows, invalidate_selected};
pub(crate) use load::Requester;
pub(crate) use plan::Plan;
pub(crate) use read::{NOT_LOADED, Verdict, preload, read};
pub(crate) use read_set::{LostRows, ReadSet};
pub(crate) use session::Session;
pub(crate) use verify::outwait_commits;
pub(crate) use write::{Write, vanished};
