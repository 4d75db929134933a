//! Chooses a struct's primary key and indexes.

use rapidash::__admin::{Index, Table};

use super::fields::is_mapped;

/// The derive's limit.
const MAX_KEY_COLUMNS: usize = 8;

/// An index has few values if the sample has this many rows for each.
const CROWDED: u64 = 50;

pub(super) struct Keys<'a> {
    pub(super) primary: Option<&'a Index>,
    /// The unique ones first, and none twice.
    pub(super) others: Vec<&'a Index>,
    /// What the user must decide.
    pub(super) notes: Vec<String>,
}

pub(super) fn choose(table: &Table) -> Keys<'_> {
    let column = |name: &String| table.columns.iter().find(|it| it.name == *name && is_mapped(it));
    // The derive takes a field once in each list.
    let is_listable = |index: &Index| {
        let mut columns = index.columns.iter().enumerate();
        columns.all(|(at, name)| column(name).is_some() && !index.columns[..at].contains(name))
    };
    let identifies = |index: &&Index| {
        index.unique
            && is_listable(index)
            && index.columns.len() <= MAX_KEY_COLUMNS
            && index.columns.iter().filter_map(column).all(|column| !column.nullable)
    };
    let rank = |index: &&Index| (!index.primary, index.unusable.is_some(), index.columns.len());
    let primary = table.indexes.iter().filter(identifies).min_by_key(rank);

    let mut keys = Keys { primary, others: Vec::new(), notes: Vec::new() };
    if let Some(index) = primary.filter(|index| !index.primary) {
        let name = &index.name;
        keys.notes.push(format!(
            "the table has no usable primary key, so its unique key {name:?} stands in."
        ));
    }
    if let Some(why) = primary.and_then(|index| index.unusable) {
        keys.notes.push(format!("the primary key {why}, so lookups by it are not cached."));
    }
    for index in &table.indexes {
        let name = &index.name;
        if primary.iter().chain(&keys.others).any(|other| other.columns == index.columns) {
            continue;
        }
        if let Some(why) = index
            .unusable
            .or((!is_listable(index)).then_some("has a column twice, or one without a field"))
        {
            keys.notes.push(format!("the index {name:?} {why}; it is left out."));
            continue;
        }
        if let Some((rows, values)) =
            index.sample.filter(|&(rows, values)| rows >= CROWDED * values.max(1))
        {
            keys.notes.push(format!(
                "the index {name:?} has few distinct values: {values} in a sample of {rows} rows; \
                 its entries will be large and short-lived, so consider leaving it out."
            ));
        }
        keys.others.push(index);
    }
    keys.others.sort_by_key(|index| !index.unique);
    keys
}
