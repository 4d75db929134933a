//! What a keyspace can be keyed by.

use std::borrow::Cow;

/// A keyspace's key. Different keys must give different texts, the same in every process.
pub trait Key: ToOwned<Owned: Send + Sync + 'static> + Send + Sync + 'static {
    /// The key as text.
    fn text(&self) -> Cow<'_, str>;
}

impl Key for str {
    fn text(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl Key for String {
    fn text(&self) -> Cow<'_, str> {
        self.into()
    }
}

macro_rules! displayed {
    ($($key:ty),*) => {$(
        impl Key for $key {
            fn text(&self) -> Cow<'_, str> {
                self.to_string().into()
            }
        }
    )*};
}

displayed!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, bool, char);
#[cfg(feature = "uuid")]
displayed!(uuid::Uuid);

impl<A: Key + Clone, B: Key + Clone> Key for (A, B) {
    fn text(&self) -> Cow<'_, str> {
        // The length tells ("a:b", "c") from ("a", "b:c").
        let first = self.0.text();
        format!("{}:{first}:{}", first.len(), self.1.text()).into()
    }
}
