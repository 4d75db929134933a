//! Follows foreign keys' actions, to learn which entries of other tables a write changes.
//!
//! The written rows are locked, so they can gain no new children meanwhile.

use super::event::Event;
use super::primary_keys::{MAX_ROWS, PrimaryKeys};
use super::writer::Writer;
use crate::Result;
use crate::change_log::{EVERY_TABLE, Reason};
use crate::database::{Adapter, KeySelector, Statement};
use crate::invalidation::{ChangeRecorder, RowChange};
use crate::query::ast::{Expr, Lock, Select, Strength};
use crate::schema::Value;
use crate::schema::catalog::{Action, ForeignKey};
use crate::schema::key::IndexSpec;

/// Tables further down a chain than this are invalidated whole.
const MAX_DEPTH: usize = 8;

impl<DB: Adapter> Writer<'_, DB> {
    pub(super) fn cascades(&self, event: &Event) -> bool {
        self.own.cascades.iter().any(|key| event.action(key) != Action::None)
    }

    /// Records the children of these rows, as they are and as `SET NULL` will leave them.
    /// An update calls it again afterwards, for the children that followed their parents.
    pub(crate) async fn follow(&mut self, keys: &PrimaryKeys, event: &Event) -> Result<()> {
        if self.cascades(event) && !keys.0.is_empty() {
            Box::pin(self.walk(keys.filter(self.table), event)).await
        } else {
            Ok(())
        }
    }

    async fn walk(&mut self, root: Expr, event: &Event) -> Result<()> {
        let (dependencies, view) = (self.dependencies, self.view.clone());
        let followed = self.followed.clone();
        let needs_rows = |table: &String| {
            let is_cached = !view.indexes_of(table).is_empty() || table == EVERY_TABLE;
            is_cached && !followed.contains(table)
        };
        self.reads.pin_tables(self.connection, &self.own.reachable).await?;
        if self.can.non_key_locks && self.strength != Strength::Exclusive {
            // In a statement of its own, so that the next one sees a child that this had to wait for.
            let mut lock = Statement::new(DB::DIALECT, "SELECT ");
            lock.output_int("1").rows_of(
                self.table,
                &Select { lock: Some(Lock::EXCLUSIVE), ..Select::matching(root.clone()) },
            );
            self.connection.execute(lock).await?;
        }
        let mut pending = vec![(self.table.id.clone(), Vec::new(), event.clone())];
        while let Some((parent, path, event)) = pending.pop() {
            for key in dependencies
                .of(&parent)
                .cascades
                .iter()
                .filter(|key| event.action(key) != Action::None)
            {
                let (child, action) = (key.child.to_string(), event.action(key));
                let own = dependencies.of(&child);
                if path.len() == MAX_DEPTH
                    || own.hidden
                    || !key.ends_alike
                    || self.unreadable.contains(&child)
                    || followed.contains(&child)
                        && !own.reachable.iter().any(|it| it != EVERY_TABLE && needs_rows(it))
                    || !needs_rows(&child) && !own.reachable.iter().any(needs_rows)
                {
                    self.invalidate_whole(&child, Reason::Cascade);
                    continue;
                }
                let path = [path.as_slice(), &[key]].concat();
                let rows =
                    self.record_children(&root, &path, &child, action == Action::SetNull).await?;
                let deleted = matches!(event, Event::Delete) && action == Action::Cascade;
                let columns =
                    key.columns.iter().map(|(column, _)| column).chain(&own.self_updating);
                let next = if deleted {
                    Event::Delete
                } else {
                    Event::Update(Some(columns.cloned().collect()))
                };

                // Rows that no longer refer to their parents cannot be found again afterwards.
                let indexed = |name: &String| {
                    view.indexes_of(&child).iter().flat_map(|i| &i.columns).any(|c| c.name == *name)
                };
                // Nor can the entry be told that they enter if two keys, or the write itself, change them.
                let shares_index = |other: &ForeignKey| {
                    let has = |index: &IndexSpec, key: &ForeignKey| {
                        index.columns.iter().any(|c| {
                            key.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(&c.name))
                        })
                    };
                    other != key
                        && view
                            .indexes_of(&child)
                            .iter()
                            .any(|index| has(index, key) && has(index, other))
                };
                let rewritten = child == self.table.id && !matches!(event, Event::Delete);
                let lost = action == Action::SetDefault
                    || action == Action::Cascade && !deleted && key.parent_nullable
                    || action == Action::SetNull
                        && (rewritten
                            || own.nulling.iter().any(shares_index)
                            || own.self_updating.iter().any(indexed)
                            || own.cascades.iter().any(|key| next.action(key) != Action::None));
                match rows {
                    0 => {}
                    _ if lost || rows > MAX_ROWS || own.trigger_verbs.overlap(next.verb()) => {
                        self.invalidate_whole(&child, Reason::Cascade)
                    }
                    _ => pending.push((child, path, next)),
                }
            }
        }
        Ok(())
    }

    /// Locks the rows at the end of `path`, records them, and counts them.
    async fn record_children(
        &mut self,
        root: &Expr,
        path: &[&ForeignKey],
        child: &str,
        nulled: bool,
    ) -> Result<usize> {
        let (Some(first), Some(last)) = (path.first(), path.last()) else { return Ok(0) };
        let (selector, alias) =
            (KeySelector::new(&[], self.view.indexes_of(child)), format!("t{}", path.len()));
        let mut s = Statement::new(DB::DIALECT, "SELECT ");
        selector.output(&mut s, &format!("{alias}."));
        s.output_int("1")
            .push(" FROM (SELECT ")
            .list(", ", &first.columns, |s, (_, parent)| _ = s.name(parent));
        s.push(" FROM ")
            .table(&self.table.name)
            .conditions(self.table, std::slice::from_ref(root))
            .lock(Lock::EXCLUSIVE)
            .push(") t0");
        for (depth, key) in path.iter().enumerate() {
            s.push(" JOIN ").table(&key.child).push(&format!(" t{} ON ", depth + 1));
            // The parent's column comes first, since SQLite then compares by its collation.
            s.list(" AND ", &key.columns, |s, (child, parent)| {
                s.push(&format!("t{depth}."))
                    .name(parent)
                    .push(&format!(" = t{}.", depth + 1))
                    .name(child);
            });
        }
        s.push(&format!(" LIMIT {}", MAX_ROWS + 1)).lock(Lock::EXCLUSIVE);
        if self.can.lock_of {
            s.push(" OF ").push(&alias);
        }

        let is_nulled = |name: &str| last.columns.iter().any(|it| it.0.eq_ignore_ascii_case(name));
        let nulls = selector.extra.iter().map(|column| is_nulled(&column.name));
        let (nulls, mut rows) = (nulls.collect::<Vec<_>>(), 0);
        let mut recorder = ChangeRecorder::new(child, selector, self.recorder.changes);
        let mut note = |old: &[Value<'_>]| {
            rows += 1;
            let values = old
                .iter()
                .zip(&nulls)
                .map(|(it, &null)| if null { Value::Null } else { it.borrowed() });
            let new = nulled.then(|| values.collect::<Vec<_>>());
            recorder.record(RowChange { old: Some(old), new: new.as_deref() });
            Ok(())
        };
        self.connection.fetch(s, &mut note).await?;
        Ok(rows)
    }
}
