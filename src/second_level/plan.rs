//! Finds the index entries that hold all of a query's rows.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::database::MAX_BOUND;
use crate::query::ast::{Expr, Select};
use crate::query::prove::{Reason, prepare, prove_order};
use crate::schema::{Index, Table, Value};

/// Some entries of one index, each once.
#[derive(Default)]
pub(crate) struct Entries {
    /// A position in [`Table::indexes`].
    pub(crate) index: usize,
    pub(crate) keys: SmallVec<[String; 1]>,
    /// Each key's stored values, one key after another.
    values: SmallVec<[Value<'static>; 1]>,
    /// Positions in `keys`, by the keys' hashes.
    known: HashTable<usize>,
    hasher: RandomState,
}

impl Entries {
    pub(super) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    /// `None` if a value holds a character that only the server can fold.
    pub(super) fn add(&mut self, table: &Table, values: &[&Value<'_>]) -> Option<()> {
        let index = &table.indexes[self.index];
        let folded = index
            .fields
            .iter()
            .zip(values)
            .map(|(&field, value)| table.columns[field].key_value(value));
        let key = index.spec.key(&folded.collect::<Option<SmallVec<[_; 2]>>>()?[..]);
        if self.is_new(&key) {
            self.keys.push(key);
            self.values.extend(values.iter().map(|&value| value.clone().into_owned()));
        }
        Some(())
    }

    /// Notes a new key as the next one. Most lookups have a single key, so the first is not hashed.
    fn is_new(&mut self, key: &str) -> bool {
        let Self { keys, known, hasher, .. } = self;
        let Some(first) = keys.first() else { return true };
        let hash = hasher.hash_one(key);
        let new = first != key && known.find(hash, |&at| keys[at] == key).is_none();
        if new {
            known.insert_unique(hash, keys.len(), |&at| hasher.hash_one(keys[at].as_str()));
        }
        new
    }

    fn values_of(&self, keys: Range<usize>) -> &[Value<'static>] {
        let width = self.values.len() / self.keys.len();
        &self.values[keys.start * width..keys.end * width]
    }

    pub(super) fn values(&self, position: usize) -> &[Value<'static>] {
        self.values_of(position..position + 1)
    }

    pub(super) fn part(&self, keys: Range<usize>) -> Self {
        Self {
            keys: self.keys[keys.clone()].into(),
            values: self.values_of(keys).into(),
            ..Self::new(self.index)
        }
    }

    /// Whether no entry can hold more than one row.
    pub(super) fn are_single(&self, table: &Table) -> bool {
        table.indexes[self.index].unique && !self.values.iter().any(Value::is_null)
    }
}

pub(crate) struct Plan<'a> {
    pub(crate) entries: Entries,
    filters: Cow<'a, [Expr]>,
    /// The filters that the entries stand for, by position.
    applied: SmallVec<[usize; 4]>,
}

type Choice<'a> = (usize, &'a [Value<'static>], bool);

impl<'a> Plan<'a> {
    pub(crate) fn new(table: &Table, select: &'a Select) -> Result<Self, Reason> {
        let filters = prepare(select, table)?;
        let candidates =
            table.indexes.iter().enumerate().filter(|(_, index)| table.can_share(index));
        let candidates = candidates
            .filter_map(|(position, index)| Some((position, index, choices(index, &filters)?)));
        let rank = |(_, index, choices): &(usize, &Index, SmallVec<[Choice<'_>; 2]>)| {
            let single = index.unique && !choices.iter().any(|choice| choice.2);
            (!single, if single { 0 } else { usize::MAX - index.fields.len() }, key_count(choices))
        };
        let (position, index, choices) = candidates.min_by_key(rank).ok_or(Reason::NoIndex)?;
        if key_count(&choices) > MAX_BOUND {
            return Err(Reason::TooManyKeys);
        }

        let mut entries = Entries::new(position);
        entries.keys.reserve(key_count(&choices));
        entries.values.reserve(key_count(&choices) * choices.len());
        entries.known.reserve(key_count(&choices).saturating_sub(1), |_| 0);
        for mut combination in 0..key_count(&choices) {
            let mut values = SmallVec::<[_; 4]>::new();
            for (_, options, null) in &choices {
                // `= NULL` matches nothing.
                values.extend(
                    Some(&options[combination % options.len()])
                        .filter(|value| *null || !value.is_null()),
                );
                combination /= options.len();
            }
            if values.len() == choices.len() {
                entries.add(table, &values).ok_or(Reason::Operand(index.fields[0]))?;
            }
        }
        if entries.keys.len() > 1 || !entries.are_single(table) {
            prove_order(select, table)?;
        }
        let applied = choices.into_iter().map(|choice| choice.0).collect();
        Ok(Self { entries, filters, applied })
    }

    /// The filters that are left to apply to the entries' rows.
    pub(super) fn rest(&self) -> impl Iterator<Item = &Expr> {
        self.filters
            .iter()
            .enumerate()
            .filter(|(at, _)| !self.applied.contains(at))
            .map(|(_, filter)| filter)
    }
}

/// For each of the index's columns, the filter that allows it the fewest values.
fn choices<'a>(index: &Index, filters: &'a [Expr]) -> Option<SmallVec<[Choice<'a>; 2]>> {
    let fewest = |&field: &usize| {
        let each = filters.iter().enumerate().filter_map(|(at, filter)| {
            filter.choices(field).map(|(values, null)| (at, values, null))
        });
        each.min_by_key(|choice| choice.1.len())
    };
    index.fields.iter().map(fewest).collect()
}

fn key_count(choices: &[Choice<'_>]) -> usize {
    choices.iter().fold(1, |count, choice| count.saturating_mul(choice.1.len()))
}
