//! The rows that the cases read and write.

use chrono::NaiveDateTime;
use rapidash::Rapidash;
use sqlx::FromRow;

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "accounts")]
pub(crate) struct Account {
    #[rapidash(primary_key)]
    pub(crate) email: String,
    pub(crate) name: String,
    pub(crate) visits: i64,
    pub(crate) created_at: NaiveDateTime,
}

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "members", primary_key(team_id, user_id))]
pub(crate) struct Member {
    pub(crate) team_id: i64,
    pub(crate) user_id: i64,
    pub(crate) title: String,
    pub(crate) visits: i64,
    pub(crate) created_at: NaiveDateTime,
}

macro_rules! profile {
    ($($text:ident)*; $($int:ident)*; $($float:ident)*; $($time:ident)*) => {
        #[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
        #[rapidash(table = "profiles")]
        pub(crate) struct Profile {
            #[rapidash(primary_key)]
            pub(crate) id: i64,
            pub(crate) visits: i64,
            $(pub(crate) $text: String,)*
            $(pub(crate) $int: Option<i64>,)*
            $(pub(crate) $float: f64,)*
            $(pub(crate) $time: NaiveDateTime,)*
        }
    };
}

profile! {
    s0 s1 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 s12 s13;
    n0 n1 n2 n3 n4 n5 n6 n7 n8 n9 n10 n11 n12 n13;
    x0 x1 x2 x3 x4;
    t0 t1 t2 t3 t4
}

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "posts", index(thread_id), index(author_id), index(topic_id))]
pub(crate) struct Post {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) thread_id: i64,
    pub(crate) author_id: i64,
    pub(crate) topic_id: i64,
    pub(crate) title: String,
    pub(crate) visits: i64,
    pub(crate) created_at: NaiveDateTime,
}

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "orders", index(customer_id))]
pub(crate) struct Order {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) customer_id: i64,
    pub(crate) note: String,
    pub(crate) visits: i64,
    pub(crate) created_at: NaiveDateTime,
}

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "carts")]
pub(crate) struct Cart {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) name: String,
}

#[derive(Debug, Clone, PartialEq, Rapidash, FromRow)]
#[rapidash(table = "items", index(cart_id))]
pub(crate) struct Item {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) cart_id: i64,
    pub(crate) name: String,
}
