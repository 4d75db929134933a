//! Queries without their types, so that everything beneath the builder is compiled once.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::schema::{FieldType, Table, Value};

#[derive(Debug, Clone)]
pub(crate) enum Expr {
    Compare(usize, Comparator, Value<'static>),
    In(usize, Vec<Value<'static>>),
    /// Several fields hold one of these lists of values, none of them `NULL`.
    InRows(Vec<usize>, Vec<Vec<Value<'static>>>),
    IsNull(usize),
    Like(usize, String),
    Raw(Vec<Fragment>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    /// Stands in for a filter that was nested past the limit.
    TooDeep,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparator {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparator {
    #[inline]
    pub(crate) fn holds(self, order: Ordering) -> bool {
        // A bit each for less, equal and greater, so that a loop over rows has no branch here.
        let accepted: u8 = match self {
            Self::Eq => 0b010,
            Self::Ne => 0b101,
            Self::Lt => 0b001,
            Self::Le => 0b011,
            Self::Gt => 0b100,
            Self::Ge => 0b110,
        };
        accepted >> (order as i8 + 1) & 1 == 1
    }

    #[inline]
    pub(crate) fn is_equality(self) -> bool {
        matches!(self, Self::Eq | Self::Ne)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Fragment {
    Text(&'static str),
    Name(String),
    /// SQL from the database's own catalog.
    Catalog(String),
    Bound(Value<'static>, FieldType),
}

impl Expr {
    /// Matches the rows whose `fields` hold any of `keys`, `NULL` included.
    pub(crate) fn any_key<'a>(
        fields: &[usize],
        keys: impl Iterator<Item = &'a [Value<'static>]>,
    ) -> Self {
        if let &[field] = fields {
            let (nulls, values): (Vec<_>, Vec<_>) =
                keys.flatten().cloned().partition(Value::is_null);
            let values = Self::In(field, values);
            return if nulls.is_empty() {
                values
            } else {
                Self::Or(vec![values, Self::IsNull(field)])
            };
        }
        let one = |(&field, value): (&usize, &Value<'static>)| match value {
            Value::Null => Self::IsNull(field),
            _ => Self::Compare(field, Comparator::Eq, value.clone()),
        };
        Self::Or(keys.map(|key| Self::And(fields.iter().zip(key).map(one).collect())).collect())
    }

    /// The values that this confines `field` to, if it is an equality test on it. `NULL` is among
    /// them only for `IS NULL`, which the flag tells.
    #[inline]
    pub(crate) fn choices(&self, field: usize) -> Option<(&[Value<'static>], bool)> {
        match self {
            Self::Compare(f, Comparator::Eq, value) if *f == field => {
                Some((std::slice::from_ref(value), false))
            }
            Self::In(f, values) if *f == field => Some((values, false)),
            Self::IsNull(f) if *f == field => Some((&[Value::Null], true)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sort {
    pub(crate) field: usize,
    pub(crate) descending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lock {
    pub(crate) strength: Strength,
    pub(crate) wait: Wait,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strength {
    Shared,
    /// What an `UPDATE` takes. On PostgreSQL, others may still insert the row's children.
    Update,
    Exclusive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Block,
    Fail,
    Skip,
}

impl Lock {
    pub(crate) const EXCLUSIVE: Self = Self { strength: Strength::Exclusive, wait: Wait::Block };
    pub(crate) const UPDATE: Self = Self { strength: Strength::Update, wait: Wait::Block };
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Select {
    /// All of these must hold.
    pub(crate) filters: SmallVec<[Expr; 4]>,
    pub(crate) order: Vec<Sort>,
    pub(crate) limit: Option<u64>,
    pub(crate) offset: u64,
    pub(crate) lock: Option<Lock>,
    pub(crate) bypass: bool,
    /// Whether the caller wants any rows within the limit, rather than the first ones.
    pub(crate) any_order: bool,
}

impl Select {
    pub(crate) fn matching(filter: Expr) -> Self {
        Self { filters: smallvec::smallvec![filter], ..Self::default() }
    }

    #[inline]
    pub(super) fn require_key(&mut self, fields: &[usize], key: &[Value<'_>]) {
        for (&field, value) in fields.iter().zip(key) {
            self.filters.push(Expr::Compare(field, Comparator::Eq, value.clone().into_owned()));
        }
    }

    #[inline]
    pub(crate) fn is_paged(&self) -> bool {
        self.limit.is_some() || self.offset > 0
    }

    pub(crate) fn has_raw_sql(&self) -> bool {
        fn is_raw(expr: &Expr) -> bool {
            match expr {
                Expr::And(list) | Expr::Or(list) => list.iter().any(is_raw),
                Expr::Not(inner) => is_raw(inner),
                expr => matches!(expr, Expr::Raw(_)),
            }
        }
        self.filters.iter().any(is_raw)
    }

    /// Narrows the query to its first row.
    pub(crate) fn first(&mut self) {
        self.any_order |= self.order.is_empty() && !self.is_paged();
        self.limit = Some(self.limit.map_or(1, |limit| limit.min(1)));
    }

    /// The order with ties broken by primary key. Pages then join up even when the cache answers
    /// one and the database the next.
    #[inline]
    pub(crate) fn total_order(&self, table: &Table) -> Vec<Sort> {
        if self.any_order || (self.order.is_empty() && !self.is_paged()) {
            return Vec::new();
        }
        let mut order = self.order.clone();
        let key = table.def.primary_key();
        // In the last column's direction, so that the database can still walk an index.
        let descending = order.last().is_some_and(|sort| sort.descending);
        let rest = key.iter().filter(|&&field| self.order.iter().all(|s| s.field != field));
        order.extend(rest.map(|&field| Sort { field, descending }));
        order
    }
}

/// One `column = …` of an update.
#[derive(Debug, Clone)]
pub(crate) struct Set {
    pub(crate) field: usize,
    pub(crate) to: Assigned,
}

impl Set {
    /// Whether they only do arithmetic, and so overwrite nothing.
    pub(crate) fn are_relative(sets: &[Self]) -> bool {
        sets.iter().all(|set| matches!(set.to, Assigned::Arithmetic(..)))
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Assigned {
    Value(Value<'static>),
    /// The column itself, an operator and an operand.
    Arithmetic(&'static str, Value<'static>),
    /// In an upsert, the value of the row that was to be inserted.
    Inserted,
    Raw(Vec<Fragment>),
}
