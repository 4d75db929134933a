//! Keyspaces inside transactions.

use futures_util::future::join_all;
use rapidash::Locking;

use super::*;

matrix!(everywhere: writes_wait_for_the_commit, a_key_that_changed_rolls_the_rows_back_too);
matrix!(stores: either_kind_of_locking_loses_no_update);

async fn writes_wait_for_the_commit<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let (numbers, eager) = (
        cache.keyspace::<str, u32>("a").local(Local::new(9)).build(),
        cache.keyspace::<str, u32>("b").write_at_once().build(),
    );
    numbers.set("gone", 1).await.unwrap();
    for commit in [false, true] {
        let mut tx = cache.begin().await.unwrap();
        tx.keyspace(&numbers).set("new", 1).await.unwrap();
        tx.keyspace(&numbers).delete("gone").await.unwrap();
        tx.keyspace(&eager).set("new", u32::from(commit)).await.unwrap();
        let savepoint = tx.savepoint().await.unwrap();
        tx.keyspace(&numbers).set("new", 2).await.unwrap();
        tx.rollback_to(savepoint).await.unwrap();

        let mut own = tx.keyspace(&numbers);
        assert_eq!(
            (own.get("new").await.unwrap(), own.get("gone").await.unwrap()),
            (Some(1.into()), None)
        );
        assert_eq!((got(&numbers, "new").await, got(&numbers, "gone").await), (None, Some(1)));
        assert_eq!(got(&eager, "new").await, Some(commit.into()));
        if commit {
            assert!(tx.commit().await.unwrap().values_applied);
        }
    }
    assert_eq!((got(&numbers, "new").await, got(&numbers, "gone").await), (Some(1), None));
}

async fn a_key_that_changed_rolls_the_rows_back_too<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    for (locking, conflicts) in [(Locking::Optimistic, true), (Locking::None, false)] {
        let numbers = cache.keyspace::<str, u32>("a").locking(locking).build();
        let mut tx = cache.begin().await.unwrap();
        tx.keyspace(&numbers).get("key").await.unwrap();
        numbers.set("key", 5).await.unwrap();
        tx.keyspace(&numbers).set("key", 1).await.unwrap();
        User::find(1).update().set(User::N.to(1)).execute(&mut tx).await.unwrap();
        assert_eq!(tx.commit().await.is_err_and(|error| error.is_retryable()), conflicts);
        assert_eq!(
            (got(&numbers, "key").await, n_of(&cache, 1).await),
            if conflicts { (Some(5), 0) } else { (Some(1), 1) }
        );
    }
}

async fn add_one<DB: TestDb>(cache: Cache<DB>, numbers: Numbers) -> rapidash::Result<()> {
    cache
        .transaction(async |tx| {
            let number = tx.keyspace(&numbers).get("key").await?.map_or(0, |number| *number);
            tx.keyspace(&numbers).set("key", number + 1).await
        })
        .await
}

async fn either_kind_of_locking_loses_no_update<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    for locking in [Locking::Optimistic, Locking::Pessimistic] {
        let local = Keyspace::builder("local").locking(locking).build();
        for numbers in [local, cache.keyspace(&format!("{locking:?}")).locking(locking).build()] {
            let adders = (0..12).map(|_| tokio::spawn(add_one(cache.clone(), numbers.clone())));
            join_all(adders).await.into_iter().for_each(|added| added.unwrap().unwrap());
            assert_eq!(got(&numbers, "key").await, Some(12));
        }
    }
    let numbers = cache.keyspace::<str, u32>("held").locking(Locking::Pessimistic).build();
    let (mut holder, mut waiter) = (cache.begin().await.unwrap(), cache.begin().await.unwrap());
    holder.keyspace(&numbers).get("key").await.unwrap();
    assert_fails(waiter.keyspace(&numbers).get("key").await, ErrorKind::Conflict, "in use");
}
