//! InnoDB's cascades fire no triggers, so the table where one starts records the rows that it reaches.
//!
//! The trigger locks each row on the way, which can then gain no children. Where it cannot, it
//! records the whole table.

use std::collections::{BTreeSet, VecDeque};

use super::mysql::{Recorder, name, value};
use super::{Definition, MAX_ROWS, Target, quoted};
use crate::change_log::{Reason, RecordedColumn};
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
            let Some(&last) = path.keys.last() else { return recorder.record(&whole()) };
            let cleared = (last.on_delete == Action::SetNull).then_some(last);
            match path.is_exact {
                true => {
                    let rows = self.rows(cleared, &nulling, |_, _| "'~'".to_owned());
                    record_each(&recorder, &path.keys, "OLD", &rows, MAX_ROWS + 1)
                }
                false => record_each(&recorder, &path.keys, "OLD", &whole(), 1),
            }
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

    /// A row at the end of a path as it is, and with `key`'s columns as `other` gives them. The same
    /// write may change any of its `siblings` too.
    fn rows<'k>(
        &self,
        key: Option<&'k ForeignKey>,
        siblings: &[&'k ForeignKey],
        other: impl Fn(&str, &RecordedColumn) -> String,
    ) -> String {
        let row = |changed: &[&ForeignKey]| {
            self.target.row(|column| {
                let mut pairs = changed.iter().flat_map(|key| &key.columns);
                match pairs.find(|(own, _)| own.eq_ignore_ascii_case(&column.name)) {
                    Some((_, parent)) => other(parent, column),
                    None => value(&format!("last.{}", quoted(MySql, &column.name)), column),
                }
            })
        };
        let columns = &self.target.header.columns;
        let mut outcomes = Vec::from_iter(key.map(|key| vec![key]));
        for &sibling in siblings.iter().filter(|it| Some(**it) != key) {
            if columns.iter().any(|column| is_own(sibling, &column.name)) {
                let both = outcomes.iter().map(|changed| [&changed[..], &[sibling]].concat());
                outcomes.extend(both.collect::<Vec<_>>());
            }
            if outcomes.len() > MAX_PATHS {
                return whole();
            }
        }
        let rows = [row(&[])].into_iter().chain(outcomes.iter().map(|changed| row(changed)));
        format!("CONCAT({})", Vec::from_iter(rows).join(", ';', "))
    }

    /// It runs after the update, when the children have their parent's new key.
    fn on_update(&self, root: &'a TableName) -> Option<Definition> {
        let recorder = Recorder { target: self.target, on: root };
        let reaches = |key: &&ForeignKey| {
            key.on_update != Action::None
                && (key.child == *self.target.table || self.change_spreads(key))
        };
        let (mut body, mut meaning) = (Vec::new(), String::new());
        let keys: Vec<_> = self.keys_to(root).filter(reaches).collect();
        let siblings: Vec<_> =
            keys.iter().copied().filter(|key| key.child == *self.target.table).collect();
        for key in keys {
            let is_exact = key.on_update == Action::Cascade
                && key.ends_alike
                && !key.parent_nullable
                && self.is_plain_change(key);
            let old =
                |parent: &str, column: &_| value(&format!("OLD.{}", quoted(MySql, parent)), column);
            let action = match is_exact {
                true => {
                    let rows = self.rows(Some(key), &siblings, old);
                    record_each(&recorder, &[key], "NEW", &rows, MAX_ROWS + 1)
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
}

/// Records `values` for each `last` row that `keys` lead to from the trigger's `row`.
fn record_each(
    recorder: &Recorder<'_>,
    keys: &[&ForeignKey],
    row: &str,
    values: &str,
    most: usize,
) -> String {
    let (mut tables, mut conditions, mut above) = (Vec::new(), Vec::new(), row.to_owned());
    for (depth, key) in (1..).zip(keys) {
        let alias = if depth == keys.len() { "last".to_owned() } else { format!("t{depth}") };
        tables.push(format!("{} AS {alias}", name(&recorder.on.schema, &key.child)));
        conditions.extend(key.columns.iter().map(|(child, parent)| {
            format!("{alias}.{} = {above}.{}", quoted(MySql, child), quoted(MySql, parent))
        }));
        above = alias;
    }
    // Parents are locked before their children are read.
    let (tables, conditions) = (tables.join(" STRAIGHT_JOIN "), conditions.join(" AND "));
    let each = |lock: &str, handler: &str| {
        format!(
            "BEGIN
        DECLARE recorded LONGTEXT CHARACTER SET ascii;
        DECLARE reached CURSOR FOR SELECT {values} FROM {tables} WHERE {conditions} LIMIT {most} {lock};
        DECLARE EXIT HANDLER FOR NOT FOUND BEGIN END;{handler}
        OPEN reached;
        LOOP FETCH reached INTO recorded; {} END LOOP;
    END;",
            recorder.record("recorded")
        )
    };
    // The server refuses to lock a table for update that the statement itself uses. A shared lock
    // lets rows gain children, which matters only to a longer path.
    let instead = match keys {
        [_] => each("LOCK IN SHARE MODE", ""),
        _ => recorder.record(&whole()),
    };
    // MariaDB opens the wrong cursor after a handler has left the block of another.
    let handler = " DECLARE EXIT HANDLER FOR 1442 SET is_refused = TRUE;";
    format!(
        "BEGIN
    DECLARE is_refused BOOLEAN DEFAULT FALSE;
    {}
    IF is_refused THEN {instead} END IF;
    END;",
        each("FOR UPDATE", handler)
    )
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
