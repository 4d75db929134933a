//! The related rows of many keys, from a warm cache, against one statement and a map.

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use rapidash::prelude::*;
use rapidash_testkit::Product;

use crate::lists::{BY_AUTHOR, BY_IDS, BY_THREADS};
use crate::models::Post;
use crate::plain::{Bound, Database, Sql};
use crate::reads::hand;
use crate::rig::Rig;
use crate::support::measure::Outcome;
use crate::timing::{alone, compare, side};

type Groups = Vec<Vec<Post>>;
type Fetch<DB> = fn(&'static Rig<DB>, &'static [i64]) -> BoxFuture<'static, Groups>;

/// The one post of each of 100 ids.
pub(crate) async fn each<DB: Database>(rig: &'static Rig<DB>, ids: &'static [i64]) -> Outcome {
    BY_IDS.fill(rig, ids, 100).await;
    let ours: Fetch<DB> = |rig, ids| {
        let posts = Post::query().fetch_each(Post::ID, ids.iter().copied(), &rig.cache);
        Box::pin(async { vec![posts.await.unwrap().into_iter().flatten().collect()] })
    };
    let baseline: Fetch<DB> = |rig, ids| {
        Box::pin(async move {
            let posts = rig.select::<Post>(BY_IDS.select("plain_", ids)).await;
            let mut posts: HashMap<_, _> = posts.into_iter().map(|post| (post.id, post)).collect();
            vec![ids.iter().filter_map(|id| posts.remove(id)).collect()]
        })
    };
    time(rig, ids, 100, ours, baseline).await
}

/// The ten posts of each of 100 threads, in order.
pub(crate) async fn grouped<DB: Database>(rig: &'static Rig<DB>, keys: &'static [i64]) -> Outcome {
    BY_THREADS.fill(rig, keys, 100).await;
    let ours: Fetch<DB> = |rig, keys| {
        let query = Post::query().order_by(Post::ID.asc());
        let posts = query.fetch_grouped(Post::THREAD_ID, keys.iter().copied(), &rig.cache);
        Box::pin(async { posts.await.unwrap() })
    };
    let baseline: Fetch<DB> = |rig, keys| {
        let mut sql = BY_THREADS.select("plain_", keys);
        sql.0 += " ORDER BY id";
        Box::pin(async move { group(rig.select(sql).await, keys, |post| post.thread_id) })
    };
    time(rig, keys, 100, ours, baseline).await
}

/// The latest three of the 100 posts of each of 20 authors.
pub(crate) async fn latest<DB: Database>(rig: &'static Rig<DB>, keys: &'static [i64]) -> Outcome {
    BY_AUTHOR.fill(rig, keys, 1).await;
    let ours: Fetch<DB> = |rig, keys| {
        let query = Post::query().order_by(Post::ID.desc()).limit(3);
        let posts = query.fetch_grouped(Post::AUTHOR_ID, keys.iter().copied(), &rig.cache);
        Box::pin(async { posts.await.unwrap() })
    };
    let baseline: Fetch<DB> = |rig, keys| {
        let three = |author| {
            format!(
                "(SELECT * FROM plain_posts WHERE author_id = {author} ORDER BY id DESC LIMIT 3)"
            )
        };
        let sql = if DB::PRODUCT == Product::MySql {
            let authors = keys.iter().copied().map(Bound::Int).collect();
            Sql(vec![three("?"); keys.len()].join(" UNION ALL "), authors)
        } else {
            let text = format!("SELECT p.* FROM UNNEST(?) a, LATERAL {} p", three("a"));
            Sql(text, vec![Bound::Ints(keys.to_vec())])
        };
        Box::pin(async move { group(rig.select(sql).await, keys, |post| post.author_id) })
    };
    time(rig, keys, 20, ours, baseline).await
}

fn group(posts: Vec<Post>, keys: &[i64], key: fn(&Post) -> i64) -> Groups {
    let mut groups = HashMap::<_, Vec<_>>::new();
    posts.into_iter().for_each(|post| groups.entry(key(&post)).or_default().push(post));
    keys.iter().map(|key| groups.remove(key).unwrap_or_default()).collect()
}

async fn time<DB: Database>(
    rig: &'static Rig<DB>,
    keys: &'static [i64],
    size: usize,
    ours: Fetch<DB>,
    baseline: Fetch<DB>,
) -> Outcome {
    for keys in keys.chunks(size) {
        assert_eq!(ours(rig, keys).await, baseline(rig, keys).await);
    }
    let [ours, baseline] = [ours, baseline].map(|fetch| {
        side(move |call| async move {
            assert!(!fetch(rig, hand(keys, size, call)).await[0].is_empty());
        })
    });
    compare(alone(21, 8), ours, baseline).await
}
