//! What a write does to its rows, as foreign keys see it.

use crate::schema::catalog::{Action, ForeignKey, Verbs};

#[derive(Debug, Clone)]
pub(crate) enum Event {
    Delete,
    /// These columns may change; any, if `None`.
    Update(Option<Vec<String>>),
}

impl Event {
    pub(super) fn verb(&self) -> Verbs {
        if matches!(self, Self::Delete) { Verbs::DELETE } else { Verbs::UPDATE }
    }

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
            // That deletes the row where it was. It is followed as `SET DEFAULT` is: by giving up.
            Self::Update(_) if key.parent_moves && key.on_delete != Action::None => {
                Action::SetDefault
            }
            Self::Update(_) if key.columns.iter().any(|(_, parent)| self.changes(parent)) => {
                key.on_update
            }
            Self::Update(_) => Action::None,
        }
    }
}
