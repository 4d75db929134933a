//! Reads back the rows of a run of one-row updates together. MySQL's `UPDATE` returns no rows, so
//! each would otherwise take a second round trip.
//!
//! The rows are locked, and those updates change no key, so a later read finds the same entries.
//! It comes before the transaction does anything else.

use std::sync::Arc;

use super::session::{Session, interrupted};
use super::writer::Writer;
use crate::Result;
use crate::database::Adapter;
use crate::engine::{Engine, Registered};
use crate::query::ast::{Comparator, Expr};

/// A transaction with fewer entries than this is unlikely to be in a run.
const RUN_STARTS: usize = 16;

const ROWS_PER_READ: usize = 128;

/// Rows that were updated, and whose entries are not noted yet.
#[derive(Clone)]
pub(super) struct Unread {
    pub(super) registered: Arc<Registered>,
    /// Each selects one row by its primary key.
    pub(super) filters: Vec<Expr>,
}

impl<DB: Adapter> Writer<'_, DB> {
    /// Whether the row of an update that changes no key may be read back later.
    pub(super) fn can_defer(&self, filters: &[Expr]) -> bool {
        let key = self.table.def.primary_key();
        let is_fixed = |field: &usize| {
            filters
                .iter()
                .any(|it| matches!(it, Expr::Compare(at, Comparator::Eq, _) if at == field))
        };
        self.notes.stored.is_none()
            && self.notes.changes.entries() >= RUN_STARTS
            && self.unread.len() < ROWS_PER_READ
            && filters.len() == key.len()
            && key.iter().all(is_fixed)
    }

    pub(super) async fn catch_up(&mut self) -> Result<()> {
        if !self.unread.is_empty() {
            let filters = std::mem::take(&mut self.unread);
            self.read_back(Expr::Or(filters)).await?;
        }
        Ok(())
    }
}

impl<DB: Adapter> Session<DB> {
    /// [`begin_work`](Self::begin_work) for an update, which takes over the unread rows of its struct.
    pub(super) async fn begin_update(
        &mut self,
        engine: &Engine<DB>,
        registered: &Arc<Registered>,
    ) -> Result<Vec<Expr>> {
        let is_sound = self.failure().is_none();
        let is_own = |unread: &mut Unread| is_sound && Arc::ptr_eq(&unread.registered, registered);
        match self.unread.take_if(is_own) {
            Some(unread) => {
                self.failure = Some(interrupted());
                Ok(unread.filters)
            }
            None => self.begin_work(engine).await.map(|()| Vec::new()),
        }
    }

    /// A read that is cancelled here leaves the rows unread, and the transaction sound.
    pub(super) async fn read_unread(&mut self, engine: &Engine<DB>) -> Result<()> {
        let Some(Unread { registered, filters }) = self.unread.clone() else { return Ok(()) };
        let mut writer = self.writer(engine, &registered, None).await?;
        writer.unread = filters;
        writer.catch_up().await?;
        self.unread = None;
        Ok(())
    }
}
