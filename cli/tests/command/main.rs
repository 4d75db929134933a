//! Runs the `rapidash` binary against real servers, beside a live cache.

mod arguments;
mod database;
mod generate;
mod migrate;
mod operate;
mod servers;
mod support;
mod verify;
