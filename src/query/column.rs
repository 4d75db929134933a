//! Typed column constants, and what can be compared with them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::ast::{Assigned, Comparator, Expr, Set, Sort};
use super::{Filter, Sql};
use crate::schema::{Field, Kind, Model, Value};

/// A column of `T` and its new value. Make one with [`Column::to`](crate::Column::to) or
/// [`Column::add`](crate::Column::add).
#[derive(Clone)]
#[must_use]
pub struct Assignment<T>(pub(crate) Set, pub(crate) PhantomData<fn() -> T>);

/// A column of `T`, held in a field of type `F`. The derive makes one constant for each field.
///
/// Comparisons follow SQL: none holds for `NULL`, so `eq(None)` matches no row. Use
/// [`is_null`](Self::is_null).
pub struct Column<T, F> {
    pub(crate) field: usize,
    types: PhantomData<fn() -> (T, F)>,
}

impl<T, F> Column<T, F> {
    #[doc(hidden)]
    pub const fn new(field: usize) -> Self {
        Self { field, types: PhantomData }
    }
}

impl<T, F> Clone for Column<T, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, F> Copy for Column<T, F> {}

impl<T: Model, F> fmt::Debug for Column<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", T::DEF.name, T::DEF.fields[self.field].name)
    }
}

macro_rules! comparisons {
    ($($name:ident $comparator:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[inline]
        pub fn $name(self, value: impl Operand<F>) -> Filter<T> {
            Filter::new(Expr::Compare(self.field, Comparator::$comparator, value.operand().into_owned()))
        }
    )*};
}

macro_rules! arithmetic {
    ($($name:ident $operator:literal;)*) => {$(
        #[doc = concat!("`column = column ", $operator, " value`, computed by the database.")]
        #[allow(clippy::should_implement_trait, reason = "it makes an assignment, not a number")]
        pub fn $name(self, value: impl Operand<F>) -> Assignment<T> {
            const {
                let numeric = matches!(F::KIND, Kind::Int { .. } | Kind::Float { .. } | Kind::Decimal);
                assert!(numeric, "arithmetic needs a numeric column");
            }
            self.assign(Assigned::Arithmetic($operator, value.operand().into_owned()))
        }
    )*};
}

impl<T: Model, F: Field> Column<T, F> {
    comparisons! {
        eq Eq "`column = value`";
        ne Ne "`column <> value`";
        lt Lt "`column < value`";
        le Le "`column <= value`";
        gt Gt "`column > value`";
        ge Ge "`column >= value`";
    }

    /// `column BETWEEN low AND high`, both ends included.
    pub fn between(self, low: impl Operand<F>, high: impl Operand<F>) -> Filter<T> {
        self.ge(low).and(self.le(high))
    }

    /// `column IN (values)`. An empty list matches no row.
    #[inline]
    pub fn is_in(self, values: impl IntoIterator<Item = impl Operand<F>>) -> Filter<T> {
        let values = values.into_iter().map(|value| value.operand().into_owned());
        Filter::new(Expr::In(self.field, values.collect()))
    }

    /// `column NOT IN (values)`. An empty list matches every row.
    pub fn not_in(self, values: impl IntoIterator<Item = impl Operand<F>>) -> Filter<T> {
        !self.is_in(values)
    }

    /// `column IS NULL`
    pub fn is_null(self) -> Filter<T> {
        Filter::new(Expr::IsNull(self.field))
    }

    /// `column IS NOT NULL`
    pub fn is_not_null(self) -> Filter<T> {
        !self.is_null()
    }

    /// `column LIKE pattern`, which the database always answers.
    pub fn like(self, pattern: impl Into<String>) -> Filter<T>
    where
        String: Operand<F>,
    {
        Filter::new(Expr::Like(self.field, pattern.into()))
    }

    /// Ascending order.
    pub fn asc(self) -> Order<T> {
        Order(Sort { field: self.field, descending: false }, PhantomData)
    }

    /// Descending order.
    pub fn desc(self) -> Order<T> {
        Order(Sort { field: self.field, descending: true }, PhantomData)
    }

    /// `column = value`, for an update.
    pub fn to(self, value: impl Operand<F>) -> Assignment<T> {
        self.assign(Assigned::Value(value.operand().into_owned()))
    }

    /// `column = expression`, for an update.
    pub fn to_sql(self, expression: Sql) -> Assignment<T> {
        self.assign(Assigned::Raw(expression.0))
    }

    arithmetic! {
        add "+";
        sub "-";
        mul "*";
    }

    fn assign(self, to: Assigned) -> Assignment<T> {
        Assignment(Set { field: self.field, to }, PhantomData)
    }
}

/// A column and a direction to sort by.
#[derive(Debug, Clone, Copy)]
pub struct Order<T>(pub(crate) Sort, PhantomData<fn() -> T>);

/// A value for a column of type `F`: an `F`, what an `Option` holds, or a borrowed form of either.
#[diagnostic::on_unimplemented(
    message = "a column of type `{F}` cannot take a `{Self}`",
    label = "expected `{F}`, or a reference to it"
)]
pub trait Operand<F> {
    #[doc(hidden)]
    fn operand(&self) -> Value<'_>;
}

macro_rules! owned_operands {
    ($($column:ty: $operand:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<F: Field> Operand<$column> for $operand {
            #[inline]
            fn operand(&self) -> Value<'_> {
                F::to_value(self)
            }
        }
    )*};
}

owned_operands! {
    F: F;
    F: &F;
    Option<F>: F;
    Option<F>: &F;
}

macro_rules! borrowed_operands {
    ($($operand:ty as $variant:ident for $($column:ty),*;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl Operand<$column> for $operand {
            #[inline]
            fn operand(&self) -> Value<'_> {
                Value::$variant((&self[..]).into())
            }
        }
    )*)*};
}

borrowed_operands! {
    &str as Text for String, Box<str>, Arc<str>, Option<String>, Option<Box<str>>, Option<Arc<str>>;
    &&str as Text for String, Option<String>;
    &[u8] as Bytes for Vec<u8>, Option<Vec<u8>>;
}

/// A primary key of type `K`: an [`Operand`], or a tuple of them for a composite key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a primary key of type `{K}`",
    label = "expected `{K}`, or a borrowed form of it"
)]
pub trait IntoKey<K> {
    #[doc(hidden)]
    fn with_values<R>(&self, f: impl FnOnce(&[Value<'_>]) -> R) -> R;
}

#[diagnostic::do_not_recommend]
impl<F: Field, O: Operand<F>> IntoKey<F> for O {
    #[inline]
    fn with_values<R>(&self, f: impl FnOnce(&[Value<'_>]) -> R) -> R {
        f(&[self.operand()])
    }
}

/// A column of `T`, or a tuple of them.
pub trait Columns<T> {
    #[doc(hidden)]
    fn fields(&self) -> Vec<usize>;
}

impl<T, F> Columns<T> for Column<T, F> {
    fn fields(&self) -> Vec<usize> {
        vec![self.field]
    }
}

macro_rules! tuples {
    ($(($($field:ident $operand:ident $n:tt),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($field, $operand: Operand<$field>),*> IntoKey<($($field,)*)> for ($($operand,)*) {
            #[inline]
            fn with_values<R>(&self, f: impl FnOnce(&[Value<'_>]) -> R) -> R {
                f(&[$(self.$n.operand()),*])
            }
        }

        impl<T, $($field),*> Columns<T> for ($(Column<T, $field>,)*) {
            fn fields(&self) -> Vec<usize> {
                vec![$(self.$n.field),*]
            }
        }
    )*};
}

tuples! {
    (A A1 0, B B1 1)
    (A A1 0, B B1 1, C C1 2)
    (A A1 0, B B1 1, C C1 2, D D1 3)
    (A A1 0, B B1 1, C C1 2, D D1 3, E E1 4)
    (A A1 0, B B1 1, C C1 2, D D1 3, E E1 4, F F1 5)
    (A A1 0, B B1 1, C C1 2, D D1 3, E E1 4, F F1 5, G G1 6)
    (A A1 0, B B1 1, C C1 2, D D1 3, E E1 4, F F1 5, G G1 6, H H1 7)
}
