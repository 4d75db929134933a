//! `Debug` for queries, which leaves out their contents if their struct has a secret.

use std::fmt;

use super::{Assignment, Delete, Filter, Query, Update};
use crate::schema::Model;

macro_rules! debug {
    ($($name:ident: $($part:tt),+;)*) => {$(
        impl<T: Model> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut tuple = f.debug_tuple(&format!("{}<{}>", stringify!($name), T::DEF.name));
                if T::DEF.fields.iter().any(|field| field.secret) {
                    return tuple.finish_non_exhaustive();
                }
                tuple$(.field(&self.$part))+.finish()
            }
        }
    )*};
}

debug! {
    Query: select;
    Filter: expr;
    Assignment: 0;
    Update: query, sets;
    Delete: query;
}
