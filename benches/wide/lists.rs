//! Many rows at a time: by one index key, and by `IN`.

use rapidash::prelude::*;

use crate::models::Post;
use crate::plain::Database;
use crate::reads::{Lookup, any_of, one};
use crate::related;
use crate::rig::{Rig, Site};
use crate::support::durable;
use crate::support::measure::Load;
use crate::tables::{AUTHORS, POSTS, THREADS, TOPICS};
use crate::timing::{Deck, alone};

const CASES: &[&str] = &[
    "list100_hit",
    "list100_miss",
    "list1000_hit",
    "list1000_miss",
    "in1000_hit",
    "in1000_cold",
    "in10000_hit",
    "in10000_cold",
    "crowd_miss",
    "related_each",
    "related_grouped",
    "related_latest",
];

pub(crate) static BY_IDS: Lookup<Post> = Lookup {
    table: "posts",
    query: |keys| Post::query().filter(Post::ID.is_in(keys.iter().copied())),
    condition: "id ?",
    values: any_of,
    rows_per_key: 1,
};

pub(crate) static BY_THREADS: Lookup<Post> = Lookup {
    query: |keys| Post::query().filter(Post::THREAD_ID.is_in(keys.iter().copied())),
    condition: "thread_id ?",
    rows_per_key: 10,
    ..BY_IDS
};

pub(crate) static BY_AUTHOR: Lookup<Post> = Lookup {
    query: |keys| Post::query().filter(Post::AUTHOR_ID.eq(keys[0])),
    condition: "author_id = ?",
    values: one,
    rows_per_key: 100,
    ..BY_IDS
};

static BY_TOPIC: Lookup<Post> = Lookup {
    query: |keys| Post::query().filter(Post::TOPIC_ID.eq(keys[0])),
    condition: "topic_id = ?",
    rows_per_key: 1000,
    ..BY_AUTHOR
};

pub(crate) async fn run<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(CASES);
    if cases.is_empty() {
        return;
    }
    let (url, store) = (site.seed(&[&POSTS]).await, durable(DB::STORE));
    let rig = Rig::<DB>::start(&url, vec![store.url()], &|it| it.read_write::<Post>()).await;
    let [ids, threads, authors, topics] =
        &mut [POSTS.rows, THREADS, AUTHORS, TOPICS].map(|count| Deck::new(0..count));
    for case in cases {
        let outcome = match case {
            "list100_hit" => BY_AUTHOR.hit(rig, authors.deal(100), 1, alone(31, 15)).await,
            "list100_miss" => BY_AUTHOR.miss(rig, authors, 1, alone(31, 10)).await,
            "list1000_hit" => BY_TOPIC.hit(rig, topics.deal(20), 1, alone(21, 5)).await,
            "list1000_miss" => BY_TOPIC.miss(rig, topics, 1, alone(21, 3)).await,
            "in1000_hit" => BY_IDS.hit(rig, ids.deal(4000), 1000, alone(21, 4)).await,
            "in1000_cold" => BY_IDS.miss(rig, ids, 1000, alone(21, 1)).await,
            "in10000_hit" => BY_IDS.hit(rig, ids.deal(10_000), 10_000, alone(11, 1)).await,
            "in10000_cold" => BY_IDS.miss(rig, ids, 10_000, alone(5, 1)).await,
            "crowd_miss" => BY_IDS.miss(rig, ids, 1, Load { rounds: 9, tasks: 64, calls: 3 }).await,
            "related_each" => related::each(rig, ids.deal(2000)).await,
            "related_grouped" => related::grouped(rig, threads.deal(1000)).await,
            "related_latest" => related::latest(rig, authors.deal(200)).await,
            _ => unreachable!("{case} is listed but not written"),
        };
        site.add(case, outcome);
    }
    rig.stop().await;
}
