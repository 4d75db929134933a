//! All the indexes of a snapshot, and lookups by its unique keys.

use smallvec::SmallVec;

use super::hashed::Hashed;
use super::rows::Grid;
use super::search::{Applied, choices};
use super::tree::Tree;
use crate::query::ast::Expr;
use crate::query::prove::SORTED_ABOVE;
use crate::schema::collation::Collation;
use crate::schema::{Kind, Value};

/// Row ids. Most answers need no allocation for them.
pub(crate) type Found = SmallVec<[u32; 32]>;

pub(super) struct Indexes {
    pub(super) primary: Hashed,
    unique: Vec<Hashed>,
    /// One for each of the struct's indexes.
    pub(super) trees: Vec<Tree>,
    /// Whether primary keys are equal just when their values are identical.
    pub(super) plain_key: bool,
}

impl Indexes {
    /// `exact_key` tells whether the structs' own values of the primary key are the stored ones.
    pub(super) fn new(rows: &dyn Grid, count: u32, exact_key: bool) -> Self {
        let table = rows.table();
        let key = table.def.primary_key();
        let unique = table.indexes[1..].iter().filter(|index| index.unique && table.can_key(index));
        let unique = unique.map(|index| Hashed::new(rows, count, index.fields)).collect();
        let mut trees = vec![Tree::new(rows, key, (0..count).collect())];
        for index in &table.indexes[1..] {
            trees.push(Tree::new(rows, index.fields, trees[0].ids.clone()));
        }
        let is_plain = |&field: &usize| {
            let mapped = &table.columns[field];
            let plain = matches!(
                mapped.field.ty.kind,
                Kind::Int { .. } | Kind::Text | Kind::Enum(_) | Kind::Bytes | Kind::Uuid
            );
            plain && *mapped.collation() == Collation::Binary
        };
        let plain_key = exact_key && key.iter().all(is_plain);
        Self { primary: Hashed::new(rows, count, key), unique, trees, plain_key }
    }

    /// The row with this primary key, whose values may have another stored form.
    pub(super) fn by_converted_key(&self, rows: &dyn Grid, key: &[Value<'_>]) -> Option<u32> {
        let (fields, columns) = (self.primary.fields, &rows.table().columns);
        let stored = |(&field, value): (&usize, &Value<'_>)| columns[field].stored(value);
        let converted: SmallVec<[_; 2]> = fields.iter().zip(key).map(stored).collect();
        let pairs = converted.iter().zip(key);
        let key: SmallVec<[_; 2]> =
            pairs.map(|(new, old)| new.as_ref().unwrap_or(old).borrowed()).collect();
        let identical = |id: &u32| {
            fields.iter().zip(&key).all(|(&field, value)| rows.cell(*id, field) == *value)
        };
        let stray = || self.primary.strays.iter().copied().find(identical);
        self.primary.find(rows, &key).or_else(stray)
    }

    /// Looks rows up by a unique key, if the filters name one value of it, or any number for a
    /// single column.
    #[inline]
    pub(super) fn by_unique_key(
        &self,
        rows: &dyn Grid,
        filters: &[Expr],
        found: &mut Found,
    ) -> Option<(&'static [usize], Applied)> {
        let keys = std::iter::once(&self.primary).chain(&self.unique);
        for hashed in keys.filter(|hashed| hashed.strays.is_empty()) {
            if let Some(applied) = look_up(hashed, rows, filters, found) {
                return Some((hashed.fields, applied));
            }
        }
        None
    }
}

#[inline]
fn look_up(
    hashed: &Hashed,
    rows: &dyn Grid,
    filters: &[Expr],
    found: &mut Found,
) -> Option<Applied> {
    let mut applied = Applied::default();
    let mut values_of = |field| {
        let (position, values, _) = choices(filters, field).filter(|found| !found.2)?;
        applied.add(position);
        Some(values)
    };
    if let &[field] = hashed.fields {
        let values = values_of(field)?;
        for value in values {
            // Longer lists have had their duplicates removed.
            if let Some(id) = hashed.find(rows, std::slice::from_ref(value))
                && (values.len() > SORTED_ABOVE || found.iter().all(|&other| other != id))
            {
                found.push(id);
            }
        }
    } else {
        let mut key = SmallVec::<[_; 4]>::new();
        for &field in hashed.fields {
            let [value] = values_of(field)? else { return None };
            key.push(value);
        }
        found.extend(hashed.find(rows, &key));
    }
    Some(applied)
}
