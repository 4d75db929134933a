//! The library's own transactions, which learn from the log what they changed.

use rapidash::{Effects, Isolation};

use super::*;
use crate::cascades::create_trigger;

matrix!(everywhere: a_plain_write_is_written_through, raw_sql_needs_no_declaration);
matrix!(databases: triggers_need_no_declaration, a_row_that_changes_again_is_not_written_through, what_is_rolled_back_is_not_recorded, a_sole_writers_table_is_still_declared_for);
matrix!(postgres: a_deferred_trigger_is_seen, serializable_writers_do_not_conflict_on_the_log);

async fn a_plain_write_is_written_through<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = world.users().await;
    let (_, used) = counting(&cache, set_n(&cache, 1, 1)).await;
    assert_eq!(
        (used.transaction_statements, used.cache_round_trips, used.invalidations),
        (3, 2, 3)
    );
    assert_eq!(records(&world).await, 0);
    let (n, used) = counting(&cache, n_of(&cache, 1)).await;
    assert_eq!((n, used.hits, used.queries), (1, 1, 0));

    let added = cache.insert(new_user("b@x", 1)).await.unwrap();
    let (found, used) = counting(&cache, by_email("b@x").fetch_one(&cache)).await;
    assert_eq!((found.unwrap(), used.hits), (added, 1));
}

async fn raw_sql_needs_no_declaration<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    let other = match world.store {
        Store::Memory => cache.clone(),
        _ => world.builder().read_write::<Post>().warm_up().await.unwrap(),
    };
    for way in ["lent", "declared wrongly", "adopted", "repeatable read", "serializable"] {
        agree(&other, post_lookups()).await;
        let sql = "UPDATE posts SET n = n + 1, author = 3 - author WHERE id = 1";
        let mut tx = match way {
            "adopted" => {
                let mut tx = world.pool.begin().await.unwrap();
                DB::run(&mut tx, sql).await.unwrap();
                cache.adopt_sqlx(tx)
            }
            "repeatable read" => cache.begin_with(Isolation::RepeatableRead).await,
            "serializable" => cache.begin_with(Isolation::Serializable).await,
            _ => cache.begin().await,
        }
        .unwrap();
        match way {
            "adopted" => {}
            "declared wrongly" => {
                DB::run(tx.connection(Writes::none()).await.unwrap(), sql).await.unwrap()
            }
            _ => DB::run(tx.sqlx().await.unwrap(), sql).await.unwrap(),
        }
        tx.commit().await.unwrap();
        assert_eq!(records(&world).await, 0, "{way}");
        assert_eq!(counting(&other, Post::find(2).fetch_one(&other)).await.1.hits, 1, "{way}");
    }
    agree(&other, post_lookups()).await;
    assert_eq!(Post::find(1).fetch_one(&other).await.unwrap().n, 5);
    world.assert_invalidated_by_key(&cache);
}

async fn triggers_need_no_declaration<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    world.sql(&format!("{USERS}; {POSTS}")).await;
    let follow = DB::pick(
        "SET NEW.team_id = NEW.n",
        "NEW.team_id = NEW.n",
        "UPDATE users SET team_id = NEW.n WHERE id = NEW.id",
    );
    create_trigger(&world, "follow", true, follow).await;
    create_trigger(
        &world,
        "tally",
        false,
        "UPDATE posts SET n = n + 1, editor = NULL WHERE author = NEW.id",
    )
    .await;
    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    let users = || [User::find(1), in_team(10), in_team(7)];
    agree(&cache, post_lookups()).await;
    agree(&cache, users()).await;

    let mut tx = cache.begin().await.unwrap();
    Post::find(1).update().set(Post::N.to(100)).execute(&mut tx).await.unwrap();
    User::find(1).update().set(User::N.to(7)).execute(&mut tx).await.unwrap();
    assert!(Post::find(1).fetch_one(&mut tx).await.unwrap().n > 100, "it sees its triggers' work");
    tx.commit().await.unwrap();
    // SQLite's triggers cannot change a row on its way in, so there it is written twice.
    let (row, used) = counting(&cache, User::find(1).fetch_one(&cache)).await;
    assert_eq!((row.unwrap(), used.hits), (user(1, "a@x", 7, 7), DB::pick(1, 1, 0)));
    assert_eq!(counting(&cache, Post::find(2).fetch_one(&cache)).await.1.hits, 1);
    agree(&cache, post_lookups()).await;
    agree(&cache, users()).await;
    world.assert_invalidated_by_key(&cache);
}

/// The trigger is too new for the cache to know of.
async fn a_row_that_changes_again_is_not_written_through<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    create_trigger(&world, "tally", false, "UPDATE posts SET n = n + 1 WHERE id = 1").await;
    let mut tx = cache.begin().await.unwrap();
    Post::find(1).update().set(Post::N.to(100)).execute(&mut tx).await.unwrap();
    User::find(1).update().set(User::N.to(7)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(Post::find(1).fetch_one(&cache).await.unwrap().n, 101);
}

async fn what_is_rolled_back_is_not_recorded<DB: TestDb>(world: World<DB>) {
    let world = world.followed();
    let cache = forum(&world).await;
    agree(&cache, post_lookups()).await;
    let mut tx = cache.begin().await.unwrap();
    let savepoint = tx.savepoint().await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), "DELETE FROM users").await.unwrap();
    tx.rollback_to(savepoint).await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), "UPDATE posts SET n = 1 WHERE id = 2").await.unwrap();
    let (committed, used) = counting(&cache, tx.commit()).await;
    assert_eq!((committed.is_ok(), used.invalidations), (true, 4));

    let mut tx = cache.begin().await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), "DELETE FROM users").await.unwrap();
    drop(tx);
    // The connection that it leaves in the pool still records what others write on it.
    for n in 2..12 {
        agree(&cache, [Post::find(1)]).await;
        write(&world, &cache, &format!("UPDATE posts SET n = {n} WHERE id = 1")).await;
    }
    agree(&cache, post_lookups()).await;
}

async fn a_sole_writers_table_is_still_declared_for<DB: TestDb>(world: World<DB>) {
    let world = world.followed().with_short_lease();
    world.sql(&format!("{USERS}; {POSTS}")).await;
    create_trigger(&world, "tally", false, "UPDATE posts SET n = n + 1").await;
    let builder = || {
        world
            .builder()
            .read_write::<User>()
            .read_write::<Post>()
            .options::<Post>(options().sole_writer())
    };
    assert_fails(
        builder().warm_up().await,
        ErrorKind::Schema,
        "what trigger tally writes is unknown",
    );
    let cache =
        builder().trigger("users", "tally", Effects::tables(["posts"])).warm_up().await.unwrap();
    agree(&cache, post_lookups()).await;
    set_n(&cache, 1, 1).await;
    agree(&cache, post_lookups()).await;

    let mut tx = cache.begin().await.unwrap();
    DB::run(tx.sqlx().await.unwrap(), "DELETE FROM posts WHERE id = 1").await.unwrap();
    tx.commit().await.unwrap();
    agree(&cache, post_lookups()).await;
    let users = [("table", &*format!("{}.users", world.schema()))];
    let of_users = cache.metrics().sum("rapidash_table_invalidations_total", &users);
    assert_eq!((wipes(&cache, "trigger"), wipes(&cache, "declared"), of_users), (1, 1, 0));
}

async fn a_deferred_trigger_is_seen(world: World<sqlx::Postgres>) {
    let world = world.followed();
    world.sql(&format!("{USERS}; {POSTS};
        CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE posts SET n = n + 1; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON users DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()")).await;
    let cache = world.builder().read_write::<User>().read_write::<Post>().warm_up().await.unwrap();
    agree(&cache, post_lookups()).await;
    let mut tx = cache.begin().await.unwrap();
    User::find(1).update().set(User::N.to(7)).execute(&mut tx).await.unwrap();
    Post::find(1).update().set(Post::N.to(100)).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!((Post::find(1).fetch_one(&cache).await.unwrap().n, records(&world).await), (101, 0));
    agree(&cache, post_lookups()).await;
    world.assert_invalidated_by_key(&cache);

    let mut tx = cache.begin().await.unwrap();
    sqlx::Postgres::run(tx.sqlx().await.unwrap(), "SELECT 1").await.unwrap();
    tx.commit().await.expect("a transaction that wrote nothing has nothing to take");
}

async fn serializable_writers_do_not_conflict_on_the_log(world: World<sqlx::Postgres>) {
    let world = world.followed();
    let cache = forum(&world).await;
    for n in 0..10 {
        let mut open = Vec::new();
        for table in ["users", "posts"] {
            let mut tx = cache.begin_with(Isolation::Serializable).await.unwrap();
            let sql = format!("UPDATE {table} SET n = {n} WHERE id = 1");
            sqlx::Postgres::run(tx.sqlx().await.unwrap(), &sql).await.unwrap();
            open.push(tx.commit());
        }
        futures_util::future::try_join_all(open).await.unwrap();
        assert_eq!(n_of(&cache, 1).await, n);
    }
}
