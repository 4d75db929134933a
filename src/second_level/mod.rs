//! The second level: answers queries from entries on the cache servers, and loads those that miss.

mod load;
mod plan;
mod read;
mod verify;

pub(crate) use load::Requester;
pub(crate) use plan::Plan;
pub(crate) use read::{AnsweredBy, NOT_LOADED, ReadOutcome, preload, read};
pub(crate) use verify::wait_for_commits;
