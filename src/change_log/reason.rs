//! Why a table is invalidated whole.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Requested,
    Declared,
    Trigger,
    Cascade,
    Rows,
    UnknownKeys,
    Session,
    SchemaChange,
    Truncate,
    BadRecord,
    UnrecordedColumn,
    Backlog,
    FirstLevel,
    NewIndex,
    Unreachable,
}

impl Reason {
    /// The metric's label, and the words for the log.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Requested => ("requested", "that was asked for"),
            Self::Declared => ("declared", "raw SQL may have written any of its rows"),
            Self::Trigger => ("trigger", "a trigger or an inherited write may have changed it"),
            Self::Cascade => ("cascade", "the rows of a cascade could not be told"),
            Self::Rows => ("rows", "too many of its rows changed at once"),
            Self::UnknownKeys => ("unknown_keys", "the keys of a written row could not be told"),
            Self::Session => ("session", "the writer's session reads keys unlike the cache"),
            Self::SchemaChange => ("schema_change", "it was altered, truncated or replaced"),
            Self::Truncate => ("truncate", "it was truncated"),
            Self::BadRecord => (
                "bad_record",
                "its trigger met an error, such as a dropped column; install it again",
            ),
            Self::UnrecordedColumn => {
                ("unrecorded_column", "its triggers lack an indexed column; install them again")
            }
            Self::Backlog => ("backlog", "the change log had a backlog"),
            Self::FirstLevel => ("first_level", "it was written, and is held in snapshots"),
            Self::NewIndex => ("new_index", "it has an index that the writer did not know"),
            Self::Unreachable => ("unreachable", "the cache servers could not be told of a write"),
        }
    }

    /// Whether it is what the application expects, rather than something to look into.
    pub(crate) fn is_routine(self) -> bool {
        matches!(self, Self::Requested | Self::Declared | Self::FirstLevel)
    }

    /// What a trigger writes in place of keys.
    pub(crate) fn recorded(self) -> String {
        format!("!{}", self.describe().0)
    }

    /// The reverse, for the text after the `!`.
    pub(super) fn from_label(label: &str) -> Self {
        let mut recorded = [Self::Rows, Self::Cascade, Self::Truncate, Self::Backlog].into_iter();
        recorded.find(|reason| reason.describe().0 == label).unwrap_or(Self::BadRecord)
    }
}
