//! Conflict detection where the transaction's own work changes rows that it has read.

use rapidash::Effects;

use crate::cascades::create_trigger;
use crate::support::*;

matrix!(databases: another_struct_of_the_table_is_checked_too, rolled_back_reads_cause_no_conflict);
matrix!(database_servers: a_trigger_hides_no_conflict_and_causes_none, raw_sql_hides_no_conflict_and_causes_none);

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "users")]
struct Tally {
    #[rapidash(primary_key)]
    id: i64,
    n: Option<i32>,
}

async fn another_struct_of_the_table_is_checked_too<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let cache = world.builder().read_write::<User>().read_write::<Tally>().warm_up().await.unwrap();
    for raced in [true, false] {
        let mut tx = cache.begin().await.unwrap();
        let mut tally = Tally::find(1).fetch_one(&mut tx).await.unwrap();
        if raced {
            set_n(&cache, 1, 7).await;
        }
        let written =
            User::find(1).update().set(User::N.to(tally.n.unwrap() + 1)).execute(&mut tx).await;
        assert_eq!(written.is_err_and(|error| error.is_retryable()), raced);
        assert_eq!(tx.update(&mut tally).await.is_err(), raced);
    }
}

async fn rolled_back_reads_cause_no_conflict<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let cache = world.builder().uncached::<User>().warm_up().await.unwrap();
    let mut tx = cache.begin().await.unwrap();
    let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
    set_n(&cache, 1, 7).await;
    let savepoint = tx.savepoint().await.unwrap();

    tx.insert(NewUser { id: Some(2), ..new_user("b@x", 10) }).await.unwrap();
    User::find(2).fetch_one(&mut tx).await.unwrap();
    assert_fails(tx.update(&mut row).await, ErrorKind::Conflict, "has changed");
    tx.rollback_to(savepoint).await.unwrap();
    assert_fails(tx.update(&mut row).await, ErrorKind::Conflict, "has changed");
    tx.rollback_to(savepoint).await.unwrap();

    let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
    tx.update(&mut row).await.unwrap();
    let mut other = tx.insert(NewUser { id: Some(2), ..new_user("c@x", 20) }).await.unwrap();
    tx.update(&mut other).await.unwrap();
}

async fn a_trigger_hides_no_conflict_and_causes_none<DB: TestDb>(world: World<DB>) {
    #[derive(Debug, Clone, Rapidash)]
    #[rapidash(table = "teams")]
    struct Team {
        #[rapidash(primary_key)]
        id: i32,
        edits: i32,
    }
    world.sql(USERS).await;
    world.sql("CREATE TABLE teams (id INT PRIMARY KEY, edits INT NOT NULL); INSERT INTO teams VALUES (10, 0);
        ALTER TABLE users ADD FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE CASCADE").await;
    create_trigger(&world, "tally", false, "UPDATE teams SET edits = edits + 1").await;
    let builder = world.builder().trigger("users", "tally", Effects::tables(["teams"]));
    let cache = builder.uncached::<User>().uncached::<Team>().warm_up().await.unwrap();

    for raced in ["users SET n = 5", "teams SET edits = 50", "teams SET edits = edits"] {
        let mut tx = cache.begin().await.unwrap();
        let (mut row, mut team) = (
            User::find(1).fetch_one(&mut tx).await.unwrap(),
            Team::find(10).fetch_one(&mut tx).await.unwrap(),
        );
        world.sql(&format!("UPDATE {raced}")).await;
        row.n = Some(1);
        assert_eq!(tx.update(&mut row).await.is_err(), raced.starts_with("users"), "{raced}");
        assert_eq!(tx.update(&mut team).await.is_ok(), raced.ends_with("edits"), "{raced}");
    }
}

async fn raw_sql_hides_no_conflict_and_causes_none<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    for raced in [true, false] {
        let mut tx = cache.begin().await.unwrap();
        let mut row = User::find(1).fetch_one(&mut tx).await.unwrap();
        if raced {
            set_n(&cache, 1, 7).await;
        }
        let lent = tx.connection(Writes::table::<User>()).await;
        if raced {
            assert_fails(lent.map(drop), ErrorKind::Conflict, "since it was read");
            continue;
        }
        DB::run(lent.unwrap(), "UPDATE users SET team_id = 20").await.unwrap();
        tx.update(&mut row).await.unwrap();
    }
}

matrix!(each_database_server: a_retry_locks_the_row_that_it_lost_on);

async fn a_retry_locks_the_row_that_it_lost_on<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let builder = world.builder().retry(rapidash::Retry::default().attempts(2));
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    let add_one = async |tx: &mut Transaction<DB>| {
        let mut user = User::find(1).fetch_one(&mut *tx).await?;
        user.n = user.n.map(|n| n + 1);
        tx.update(&mut user).await
    };
    let writers = (0..200).map(|_| cache.transaction(add_one));
    let outcomes = futures_util::future::join_all(writers).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_err()).count(), 0);
    assert_eq!(n_of(&cache, 1).await, 200);
}
