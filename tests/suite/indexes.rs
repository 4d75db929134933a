//! Second-level entries of primary, unique and non-unique indexes, through writes.

use std::time::Duration;

use crate::support::*;

matrix!(everywhere:
    a_miss_fills_and_a_hit_is_one_round_trip,
    an_update_by_id_moves_the_row_between_entries,
    an_insert_ends_a_cached_absence,
    in_lists_give_each_row_once,
    a_reused_id_leaves_no_old_entry,
    any_text_is_a_key,
    null_is_a_key_of_its_own,
    a_long_list_is_left_to_the_database,
    composite_keys_are_looked_up_and_invalidated,
);
matrix!(stores: entries_expire, ttls_of_any_length_keep_rows);
matrix!(cache_servers: keys_spread_over_servers_in_one_round_trip_each);

async fn a_miss_fills_and_a_hit_is_one_round_trip<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let row = [user(1, "a@x", 10, 0)];
    for (query, rows) in [
        (User::find(1), &row[..]),
        (by_email("a@x"), &row),
        (in_team(10), &row),
        (User::find(2), &[]),
    ] {
        let before = cache.stats();
        assert_eq!(query.clone().fetch_all(&cache).await.unwrap(), rows);
        eventually("the fill", async || (cache.stats() - before).fills == 1).await;
        let used = cache.stats() - before;
        assert_eq!(
            (used.misses, used.queries, used.cache_round_trips),
            (1, 1, 3),
            "get, lease and fill"
        );

        let (found, used) = counting(&cache, query.fetch_all(&cache)).await;
        assert_eq!(found.unwrap(), rows);
        assert_eq!((used.hits, used.queries, used.cache_round_trips), (1, 0, 1));
    }
}

async fn an_update_by_id_moves_the_row_between_entries<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let lookups = || [by_email("a@x"), by_email("b@x"), in_team(10), in_team(20)];
    let (old, new) = ([user(1, "a@x", 10, 0)], [user(1, "b@x", 20, 0)]);
    for (query, rows) in lookups().into_iter().zip([&old[..], &[], &old, &[]]) {
        warm(&cache, query, rows).await;
    }
    let update = User::find(1).update().set(User::EMAIL.to("b@x")).set(User::TEAM_ID.to(20));
    let (rows, used) = counting(&cache, update.execute(&cache)).await;
    assert_eq!(
        (rows.unwrap(), used.invalidations, used.cache_round_trips),
        (1, 5, 2),
        "mark and release"
    );
    assert_eq!(used.queries, 2 + u64::from(is_oracle::<DB>()));
    for (query, rows) in lookups().into_iter().zip([&[], &new[..], &[], &new]) {
        warm(&cache, query, rows).await;
    }
}

async fn an_insert_ends_a_cached_absence<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    warm(&cache, User::find(2), &[]).await;
    let mut tx = cache.begin().await.unwrap();
    let row = tx.insert(new_user("b@x", 10)).await.unwrap();
    assert_eq!(row, user(2, "b@x", 10, 0));
    assert_eq!(User::find(2).fetch_one(&mut tx).await.unwrap(), row);
    warm(&cache, User::find(2), &[]).await;
    tx.commit().await.unwrap();
    warm(&cache, User::find(2), &[row]).await;
}

async fn in_lists_give_each_row_once<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    world.sql("INSERT INTO users (email, team_id, n) VALUES ('b@x', 10, 0)").await;
    warm(&cache, User::find(2), &[user(2, "b@x", 10, 0)]).await;
    let ids = |ids: &[i64]| User::query().filter(User::ID.is_in(ids)).order_by(User::ID.asc());
    assert_eq!(ids(&[1, 2, 99]).update().set(User::N.to(5)).execute(&cache).await.unwrap(), 2);

    let rows = [user(1, "a@x", 10, 5), user(2, "b@x", 10, 5)];
    let (found, used) = counting(&cache, ids(&[1, 1, 2, 99, 98]).fetch_all(&cache)).await;
    assert_eq!((found.unwrap(), used.hits, used.misses, used.queries), (rows.to_vec(), 2, 2, 1));
    warm(&cache, ids(&[1, 1, 2, 99, 98]), &rows).await;
    warm(&cache, User::find(1), &rows[..1]).await;
    warm(&cache, User::find(2), &rows[1..]).await;

    let (found, used) = counting(&cache, ids(&[]).fetch_all(&cache)).await;
    assert_eq!((found.unwrap(), used.queries, used.cache_round_trips), (vec![], 0, 0));
    warm(&cache, ids(&(1..=3000).collect::<Vec<_>>()), &rows).await;
    match ids(&(1..=40_000).collect::<Vec<_>>()).fetch_all(&cache).await {
        // PostgreSQL takes the list as one array.
        found if DB::KIND == Kind::Postgres => assert_eq!(found.unwrap(), rows),
        refused => assert_fails(refused, ErrorKind::Usage, "split it"),
    }
}

async fn a_reused_id_leaves_no_old_entry<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let old = user(1, "a@x", 10, 0);
    warm(&cache, by_email("a@x"), std::slice::from_ref(&old)).await;
    let mut tx = cache.begin().await.unwrap();
    tx.delete_row(&old).await.unwrap();
    let new = tx.insert(NewUser { id: Some(1), ..new_user("b@x", 10) }).await.unwrap();
    tx.commit().await.unwrap();
    warm(&cache, by_email("a@x"), &[]).await;
    warm(&cache, User::find(1), &[new]).await;

    assert_eq!(in_team(10).delete().execute(&cache).await.unwrap(), 1);
    warm(&cache, User::find(1), &[]).await;
    warm(&cache, by_email("b@x"), &[]).await;
}

async fn any_text_is_a_key<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let long = |last| format!("{}{last}", "語".repeat(254));
    let emails = [
        "a b",
        "a\r\nflush_all\r\nmn",
        "{a}",
        "a:b",
        "a%3Ab",
        "'; DROP TABLE users; --",
        "\\",
        "",
        "~",
        &long('一'),
        &long('二'),
    ];
    for email in emails {
        warm(&cache, by_email(email), &[]).await;
        let row = cache.insert(new_user(email, 20)).await.unwrap();
        assert_eq!(row.email, email);
        warm(&cache, by_email(email), &[row]).await;
    }
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
}

async fn null_is_a_key_of_its_own<DB: TestDb>(world: World<DB>) {
    let cache = world.users().await;
    let teamless = || User::query().filter(User::TEAM_ID.is_null());
    warm(&cache, teamless(), &[]).await;
    User::find(1).update().set(User::TEAM_ID.to(None)).execute(&cache).await.unwrap();
    warm(&cache, teamless(), &[User { team_id: None, ..user(1, "a@x", 0, 0) }]).await;
    assert_eq!(User::query().filter(User::TEAM_ID.eq(None)).count(&cache).await.unwrap(), 0);
}

async fn a_long_list_is_left_to_the_database<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let cache = world
        .builder()
        .read_write::<User>()
        .options::<User>(options().max_rows(3))
        .warm_up()
        .await
        .unwrap();
    cache.insert_many((0..5).map(|n| new_user(&n.to_string(), 10))).await.unwrap();
    assert_eq!(in_team(10).count(&cache).await.unwrap(), 6);
    eventually("the note", async || cache.stats().fills == 1).await;

    for n in 1..3 {
        set_n(&cache, 1, n).await;
        let (rows, used) = counting(&cache, in_team(10).limit(1).fetch_all(&cache)).await;
        assert_eq!(
            (rows.unwrap(), used.queries, used.misses),
            (vec![user(1, "a@x", 10, n)], 1, 0),
            "the note outlives writes"
        );
    }
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "seats", primary_key(hall, number), index(guest, hall))]
struct Seat {
    hall: String,
    number: i32,
    #[rapidash(column = "guest_id")]
    guest: Option<i64>,
}

async fn composite_keys_are_looked_up_and_invalidated<DB: TestDb>(world: World<DB>) {
    world.sql("CREATE TABLE seats (hall VARCHAR(20), number INT, guest_id BIGINT, PRIMARY KEY (hall, number))").await;
    let cache = world.builder().read_write::<Seat>().warm_up().await.unwrap();
    let seat = |hall: &str, number, guest| Seat { hall: hall.into(), number, guest };
    let seats = ["a", "b"].into_iter().flat_map(|hall| {
        (1..3).map(move |number| NewSeat { hall: hall.into(), number, guest: None })
    });
    assert_eq!(cache.insert_many(seats).await.unwrap(), 4);

    let seconds = || {
        Seat::query()
            .filter(Seat::HALL.is_in(["a", "b", "c"]))
            .filter(Seat::NUMBER.is_in([2, 3]))
            .order_by(Seat::GUEST.asc())
    };
    let of_guest = || Seat::query().filter(Seat::HALL.eq("b").and(Seat::GUEST.eq(7)));
    warm(&cache, of_guest(), &[]).await;
    assert_eq!(seconds().update().set(Seat::GUEST.to(8)).execute(&cache).await.unwrap(), 2);
    let mut row = Seat::find(("b", 2)).fetch_one(&cache).await.unwrap();
    row.guest = Some(7);
    cache.update(&mut row).await.unwrap();
    warm(&cache, seconds(), &[seat("b", 2, Some(7)), seat("a", 2, Some(8))]).await;
    warm(&cache, of_guest(), &[row]).await;
}

async fn entries_expire<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    let short = options().ttl(Duration::from_secs(1));
    let cache =
        world.builder().read_write::<User>().options::<User>(short).warm_up().await.unwrap();
    let start = std::time::Instant::now();
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    world.sql("UPDATE users SET n = 1").await;
    eventually("expiry", async || n_of(&cache, 1).await == 1).await;
    assert!(start.elapsed() >= Duration::from_secs(1));
}

async fn ttls_of_any_length_keep_rows<DB: TestDb>(world: World<DB>) {
    world.sql(USERS).await;
    for (id, ttl) in (2..).zip([Duration::from_secs(30 * 86_400 + 1), Duration::MAX]) {
        let cache = world
            .builder()
            .read_write::<User>()
            .options::<User>(options().ttl(ttl))
            .warm_up()
            .await
            .unwrap();
        warm(&cache, User::find(id), &[]).await;
        let row = cache.insert(new_user(&id.to_string(), 10)).await.unwrap();
        warm(&cache, User::find(id), &[row]).await;
        if world.store == Store::Memory {
            // The next process would have to wait a lease for the store.
            world.sql("DELETE FROM rapidash_control").await;
        }
    }
}

async fn keys_spread_over_servers_in_one_round_trip_each<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(3);
    let cache = world.users().await;
    let query = || User::query().filter(User::ID.is_in(1..=300));
    warm(&cache, query(), &[user(1, "a@x", 10, 0)]).await;
    let (_, used) = counting(&cache, query().fetch_all(&cache)).await;
    assert_eq!((used.hits, used.cache_round_trips), (300, 3));

    servers[0].kill();
    let (rows, used) = counting(&cache, query().fetch_all(&cache)).await;
    assert_eq!((rows.unwrap().len(), used.queries), (1, 1));
    assert!((60..140).contains(&used.bypasses), "{used:?}");
}
