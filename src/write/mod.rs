//! Runs inserts, upserts, updates and deletes, for cached and uncached tables alike. It checks them
//! for conflicts, and learns from the database which rows they change.

mod by_struct;
mod cascade;
mod delete;
mod event;
mod foreign_indexes;
mod insert;
mod primary_keys;
mod read_set;
mod request;
mod update;
mod upsert;
mod writer;

pub(crate) use event::Event;
pub(crate) use insert::NewValues;
pub(crate) use primary_keys::PrimaryKeys;
pub(crate) use read_set::{LostRows, ReadSet};
pub(crate) use request::{Write, vanished};
pub(crate) use writer::{Footprint, Writer};
