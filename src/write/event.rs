//! What a write does to its rows, as foreign keys see it.

use crate::schema::catalog::{Action, ForeignKey};

#[derive(Debug, Clone)]
pub(crate) enum Event {
    Delete,
    /// These columns may change; any, if `None`.
    Update(Option<Vec<String>>),
}

impl Event {
    pub(super) fn changes(&self, column: &str) -> bool {
        match self {
            Self::Update(Some(columns)) => {
                columns.iter().any(|changed| changed.eq_ignore_ascii_case(column))
            }
            Self::Update(None) | Self::Delete => true,
        }
    }

    pub(super) fn action(&self, key: &ForeignKey) -> Action {
        match self {
            Self::Delete => key.on_delete,
            Self::Update(_) if key.columns.iter().any(|(_, parent)| self.changes(parent)) => {
                key.on_update
            }
            Self::Update(_) => Action::None,
        }
    }
}
