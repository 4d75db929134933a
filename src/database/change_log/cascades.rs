//! InnoDB's cascades fire no triggers, so the table where one starts records the rows that it reaches.
//!
//! The trigger locks each row on the way, which can then gain no children. Where it cannot, it
//! records the whole table.

use std::collections::{BTreeSet, VecDeque};

use super::mysql::{Recorder, name, value};
use super::{Definition, MAX_ROWS, Target, quoted};
use crate::change_log::Reason;
use crate::schema::catalog::{Action, ForeignKey, Links, TableName};
use crate::schema::sql_type::Dialect::MySql;

/// A delete is followed through so many keys in a row, and along so many paths.
const MAX_DEPTH: usize = 8;
const MAX_PATHS: usize = 64;

/// Where a delete leads.
struct Path<'a> {
    keys: Vec<&'a ForeignKey>,
    /// Otherwise the whole table is recorded, if the keys lead to any row.
    is_exact: bool,
}

struct Cascades<'a> {
    target: &'a Target<'a>,
    links: &'a Links,
    /// The target, and the tables whose deletes can change it.
    deletes_reach: BTreeSet<&'a TableName>,
}

pub(super) fn triggers(target: &Target<'_>, links: &Links) -> Vec<Definition> {
    let mut cascades = Cascades { target, links, deletes_reach: [target.table].into() };
    while let Some(key) = links
        .foreign_keys
        .iter()
        .find(|key| !cascades.deletes_reach.contains(&key.parent) && cascades.follows_delete(key))
    {
        cascades.deletes_reach.insert(&key.parent);
    }
    let parents: BTreeSet<_> = links.foreign_keys.iter().map(|key| &key.parent).collect();
    let both = |parent| [cascades.on_delete(parent), cascades.on_update(parent)];
    parents.into_iter().flat_map(both).flatten().collect()
}

fn is_own(key: &ForeignKey, column: &str) -> bool {
    key.columns.iter().any(|(own, _)| own.eq_ignore_ascii_case(column))
}

impl<'a> Cascades<'a> {
    fn keys_to(&self, parent: &'a TableName) -> impl Iterator<Item = &'a ForeignKey> {
        self.links.foreign_keys.iter().filter(move |key| key.parent == *parent)
    }

    fn follows_delete(&self, key: &'a ForeignKey) -> bool {
        match key.on_delete {
            Action::None => false,
            Action::SetNull => key.child == *self.target.table || self.change_spreads(key),
            // A rule that this user cannot see may be either.
            _ => {
                self.deletes_reach.contains(&key.child)
                    || key.on_delete != Action::Cascade && self.change_spreads(key)
            }
        }
    }

    /// Whether a change to the key's own columns goes on to the target, through further keys.
    fn change_spreads(&self, key: &'a ForeignKey) -> bool {
        let (mut reached, mut done) = (vec![key], 0);
        while let Some(&key) = reached.get(done) {
            done += 1;
            for next in self.keys_to(&key.child).filter(|next| next.on_update != Action::None) {
                if next.columns.iter().any(|(_, parent)| is_own(key, parent)) {
                    if next.child == *self.target.table {
                        return true;
                    }
                    reached.extend((!reached.contains(&next)).then_some(next));
                }
            }
        }
        false
    }

    /// Whether the target's keys after a change to the key's columns follow from those alone.
    fn is_plain_change(&self, key: &'a ForeignKey) -> bool {
        let is_recorded =
            |name: &String| self.target.header.columns.iter().any(|it| it.name == *name);
        let is_rewritten = |other: &ForeignKey| {
            let is_shared = other.columns.iter().any(|(own, _)| is_own(key, own));
            other != key && other.child == key.child && is_shared
        };
        !self.change_spreads(key)
            && !self.links.foreign_keys.iter().any(is_rewritten)
            && !self
                .links
                .computed
                .iter()
                .any(|(table, name)| *table == key.child && is_recorded(name))
    }

    fn paths(&self, root: &'a TableName) -> Vec<Path<'a>> {
        let (mut paths, mut pending) = (Vec::new(), VecDeque::from([Vec::<&ForeignKey>::new()]));
        while let Some(start) = pending.pop_front() {
            let parent = start.last().map_or(root, |key| &key.child);
            for key in self.keys_to(parent).filter(|key| self.follows_delete(key)) {
                // A new child locks only the index that it refers to, and we only the row.
                if !key.refers_to_primary_key || !key.ends_alike {
                    paths.push(Path { keys: start.clone(), is_exact: false });
                    continue;
                }
                let keys = [&start[..], &[key]].concat();
                let is_exact = match key.on_delete {
                    Action::SetNull => self.is_plain_change(key),
                    // A trigger cannot lock its own table's rows against new children.
                    Action::Cascade => {
                        key.child != *root
                            && keys.len() < MAX_DEPTH
                            && paths.len() + pending.len() < MAX_PATHS
                    }
                    _ => false,
                };
                if is_exact && key.on_delete == Action::Cascade {
                    pending.push_back(keys.clone());
                }
                if !is_exact || key.child == *self.target.table {
                    paths.push(Path { keys, is_exact });
                }
            }
        }
        paths
    }

    fn on_delete(&self, root: &'a TableName) -> Option<Definition> {
        let (paths, recorder) = (self.paths(root), Recorder { target: self.target, on: root });
        let nulling =
            |key: &&ForeignKey| key.on_delete == Action::SetNull && key.child == *self.target.table;
        let nulling: Vec<_> = self.links.foreign_keys.iter().filter(nulling).collect();
        let block = |path: &Path<'_>| {
            let values = match path.keys.last() {
                None => return recorder.record(&whole()),
                Some(_) if !path.is_exact => whole(),
                Some(last) => self.rows(path.keys.len(), last, &nulling),
            };
            self.record_each(
                &recorder,
                &path.keys,
                "OLD",
                &values,
                if path.is_exact { MAX_ROWS + 1 } else { 1 },
            )
        };
        let body: Vec<_> = paths.iter().map(block).collect();
        let meaning: String = paths
            .iter()
            .map(|path| format!("{} {}", describe(&path.keys), path.is_exact))
            .collect();
        let meaning = format!("{} {meaning} {}", root.name, describe(&nulling));
        (!paths.is_empty()).then(|| {
            recorder.trigger("cascade_delete", &meaning, "BEFORE DELETE", &body.join("\n    "))
        })
    }

    /// A row as it is, and as it will be if `last` sets it to `NULL`. The same delete may clear any
    /// of the other `nulling` keys too.
    fn rows(&self, depth: usize, last: &ForeignKey, nulling: &[&ForeignKey]) -> String {
        let row = |cleared: &[&ForeignKey]| {
            self.target.row(|column| match cleared.iter().any(|key| is_own(key, &column.name)) {
                true => "'~'".to_owned(),
                false => value(&format!("t{depth}.{}", quoted(MySql, &column.name)), column),
            })
        };
        let is_recorded =
            |key: &&&ForeignKey| self.target.header.columns.iter().any(|it| is_own(key, &it.name));
        let mut outcomes = vec![Vec::new()];
        for &key in nulling.iter().filter(is_recorded).filter(|_| last.on_delete == Action::SetNull)
        {
            if outcomes.len() >= MAX_PATHS {
                return whole();
            }
            outcomes
                .extend(outcomes.clone().into_iter().map(|cleared| [cleared, vec![key]].concat()));
        }
        let outcomes =
            outcomes.iter().filter(|cleared| cleared.is_empty() || cleared.contains(&last));
        format!("CONCAT({})", Vec::from_iter(outcomes.map(|cleared| row(cleared))).join(", ';', "))
    }

    /// It runs after the update, when the children have their parent's new key.
    fn on_update(&self, root: &'a TableName) -> Option<Definition> {
        let recorder = Recorder { target: self.target, on: root };
        let reaches = |key: &&ForeignKey| {
            key.on_update != Action::None
                && (key.child == *self.target.table || self.change_spreads(key))
        };
        let (mut body, mut meaning) = (Vec::new(), String::new());
        for key in self.keys_to(root).filter(reaches) {
            let is_exact = key.on_update == Action::Cascade
                && key.ends_alike
                && !key.parent_nullable
                && self.is_plain_change(key);
            let row = |is_old: bool| {
                self.target.row(|column| {
                    let pair =
                        key.columns.iter().find(|it| it.0.eq_ignore_ascii_case(&column.name));
                    let field = match pair.filter(|_| is_old) {
                        Some((_, parent)) => format!("OLD.{}", quoted(MySql, parent)),
                        None => format!("t1.{}", quoted(MySql, &column.name)),
                    };
                    value(&field, column)
                })
            };
            let action = match is_exact {
                true => {
                    let values = format!("CONCAT({}, ';', {})", row(true), row(false));
                    self.record_each(&recorder, &[key], "NEW", &values, MAX_ROWS + 1)
                }
                false => recorder.record(&whole()),
            };
            let stays = key.columns.iter().map(|(_, parent)| {
                format!(
                    "CAST(OLD.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)",
                    quoted(MySql, parent)
                )
            });
            body.push(format!(
                "IF NOT ({}) THEN {action} END IF;",
                Vec::from_iter(stays).join(" AND ")
            ));
            meaning += &format!("{} {is_exact}", describe(&[key]));
        }
        (!body.is_empty()).then(|| {
            recorder.trigger("cascade_update", &meaning, "AFTER UPDATE", &body.join("\n    "))
        })
    }

    /// Records `values` for each row that `keys` lead to from the trigger's `row`.
    fn record_each(
        &self,
        recorder: &Recorder<'_>,
        keys: &[&ForeignKey],
        row: &str,
        values: &str,
        most: usize,
    ) -> String {
        let (mut tables, mut conditions) = (Vec::new(), Vec::new());
        for (depth, key) in (1..).zip(keys) {
            let above = if depth == 1 { row.to_owned() } else { format!("t{}", depth - 1) };
            tables.push(format!("{} t{depth}", name(&recorder.on.schema, &key.child)));
            conditions.extend(key.columns.iter().map(|(child, parent)| {
                format!("t{depth}.{} = {above}.{}", quoted(MySql, child), quoted(MySql, parent))
            }));
        }
        // Parents are locked before their children are read.
        let (tables, conditions) = (tables.join(" STRAIGHT_JOIN "), conditions.join(" AND "));
        let each = |lock: &str| {
            format!(
                "BEGIN
        DECLARE recorded LONGTEXT CHARACTER SET ascii;
        DECLARE reached CURSOR FOR SELECT {values} FROM {tables} WHERE {conditions} LIMIT {most} {lock};
        DECLARE EXIT HANDLER FOR NOT FOUND BEGIN END;
        OPEN reached;
        LOOP FETCH reached INTO recorded; {} END LOOP;
    END;",
                recorder.record("recorded")
            )
        };
        // The server refuses to lock a table for update that the statement itself uses. A shared
        // lock lets rows gain children, which matters only to a longer path.
        let instead = match keys {
            [_] => each("LOCK IN SHARE MODE"),
            _ => recorder.record(&whole()),
        };
        format!(
            "BEGIN DECLARE EXIT HANDLER FOR 1442 BEGIN {instead} END; {} END;",
            each("FOR UPDATE")
        )
    }
}

fn whole() -> String {
    format!("'{}'", Reason::Cascade.recorded())
}

fn describe(keys: &[&ForeignKey]) -> String {
    let describe = |key: &&ForeignKey| {
        let ForeignKey { child, parent, columns, on_delete, .. } = key;
        let columns: String = columns.iter().map(|(own, its)| format!("{own}={its},")).collect();
        format!("{}>{}({columns}){};", child.name, parent.name, *on_delete == Action::Cascade)
    };
    keys.iter().map(describe).collect()
}
