//! A commit's record: its id, and cleaning up from it.

use std::sync::mpsc;

use rapidash::{Hooks, Touched, Writes};

use crate::support::*;

matrix!(stores: hooks_are_given_the_transactions_id);
matrix!(databases: a_saved_record_drops_what_its_commit_left_stale);

/// Commits, and gives the record that a hook saved as JSON.
async fn record_of<DB: TestDb>(mut tx: Transaction<DB>) -> Touched {
    let (save, saved) = mpsc::channel();
    tx.add_hooks(Hooks::new().before_commit(move |touched| {
        save.send(serde_json::to_string(&*touched).unwrap()).unwrap();
        async { Ok(()) }
    }));
    tx.commit().await.unwrap();
    serde_json::from_str(&saved.try_recv().unwrap()).unwrap()
}

async fn hooks_are_given_the_transactions_id<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let (asked, unasked) = (cache.begin().await.unwrap(), cache.begin().await.unwrap());
    let id = asked.id().to_owned();
    assert_eq!(record_of(asked).await.id, id);
    let other = record_of(unasked).await.id;
    assert!(!other.is_empty() && other != id);
}

async fn a_saved_record_drops_what_its_commit_left_stale<DB: TestDb>(world: World<DB>) {
    let world = world.with_short_lease();
    let cache = world.users().await;
    cache.set("other", &0).await.unwrap();
    for (n, writes) in [(1, Writes::rows::<User>([1])), (2, Writes::anything())] {
        let mut tx = cache.begin().await.unwrap();
        tx.connection(writes).await.unwrap();
        tx.set("motd", &n).await.unwrap();
        let record = record_of(tx).await;

        // As if its write had reached the database and nothing else.
        warm(&cache, User::find(1), &[user(1, "a@x", 10, n - 1)]).await;
        world.sql(&format!("UPDATE users SET n = {n}")).await;
        cache.recover(&record).await.unwrap();
        assert_eq!(n_of(&cache, 1).await, n);
        assert_eq!(cache.get_many::<i32>(["motd", "other"]).await.unwrap(), [None, Some(0)]);
    }
    cache.recover(&Touched::default()).await.unwrap();
}
