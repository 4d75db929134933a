//! Read-only tables in memory.

use crate::support::*;

matrix!(databases: snapshots_answer_without_any_server, writes_are_refused, random_searches_match_a_scan, an_empty_table_is_searched);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "events", unique(code), unique(event_id, start_week), index(end_week, code))]
struct Event {
    #[rapidash(primary_key)]
    id: i64,
    code: String,
    event_id: i64,
    start_week: i32,
    end_week: Option<i32>,
}

fn event(id: i64) -> Event {
    let end_week = (id % 9 != 0).then_some((id * 7 % 50) as i32 - 10);
    Event {
        id,
        code: format!("event{:05}", id * 7919 % 10_007),
        event_id: id / 20 - 5,
        start_week: (id % 20) as i32,
        end_week,
    }
}

async fn events<DB: TestDb>(world: &World<DB>, count: i64) -> Cache<DB> {
    world.sql("CREATE TABLE events (id BIGINT PRIMARY KEY, code VARCHAR(20) NOT NULL UNIQUE, event_id BIGINT NOT NULL,
        start_week INT NOT NULL, end_week INT, UNIQUE (event_id, start_week))").await;
    let values = (0..count).rev().map(event).map(|e| {
        let end = e.end_week.map_or("NULL".into(), |week| week.to_string());
        format!("({}, '{}', {}, {}, {end})", e.id, e.code, e.event_id, e.start_week)
    });
    if count > 0 {
        world
            .sql(&format!("INSERT INTO events VALUES {}", values.collect::<Vec<_>>().join(", ")))
            .await;
    }
    world.builder_on(world.pool.clone()).read_only::<Event>().warm_up().await.unwrap()
}

async fn snapshots_answer_without_any_server<DB: TestDb>(world: World<DB>) {
    let cache = events(&world, 100).await;
    let lookups = async {
        let events = cache.table::<Event>().await.unwrap();
        assert_eq!((events.get(7), events.get(100)), (Some(&event(7)), None));
        assert!(events.iter().map(|event| event.id).eq(0..100));
        let by_code = Event::query().filter(Event::CODE.eq(event(7).code));
        assert!(
            std::ptr::eq(events.select(&by_code).unwrap()[0], events.get(7).unwrap()),
            "rows are not copied"
        );
        let mut tx = cache.begin().await.unwrap();
        assert_eq!(by_code.fetch_one(&mut tx).await.unwrap(), event(7));
        assert_fails(
            events.select(&Event::query().filter(Event::CODE.like("e%"))),
            ErrorKind::Usage,
            "fetch_all",
        );
    };
    assert_eq!(counting(&cache, lookups).await.1, rapidash::Stats::default());
    assert_eq!(Event::query().filter(Event::CODE.like("event%")).count(&cache).await.unwrap(), 100);
}

async fn writes_are_refused<DB: TestDb>(world: World<DB>) {
    let cache = events(&world, 3).await;
    let mut tx = cache.begin().await.unwrap();
    assert_fails(tx.update(&mut event(1)).await, ErrorKind::Usage, "Event is read-only");
    assert_fails(
        Event::query().delete().execute(&mut tx).await,
        ErrorKind::Usage,
        "read_write::<Event>",
    );
    let new = NewEvent { id: 9, code: String::new(), event_id: 9, start_week: 9, end_week: None };
    assert_fails(cache.insert(new).await, ErrorKind::Usage, "read-only");
    tx.commit().await.unwrap();
    assert_eq!(world.ints("SELECT count(*) FROM events").await, [3]);
}

async fn an_empty_table_is_searched<DB: TestDb>(world: World<DB>) {
    let events = events(&world, 0).await.table::<Event>().await.unwrap();
    assert!(events.is_empty() && events.get(0).is_none());
    assert!(
        events.select(&Event::query().filter(Event::EVENT_ID.ge(0)).limit(1)).unwrap().is_empty()
    );
}

type Condition<'a> = Box<dyn Fn(&Event) -> bool + 'a>;

async fn random_searches_match_a_scan<DB: TestDb>(world: World<DB>) {
    let events = events(&world, 1500).await.table::<Event>().await.unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..600 {
        let (group, week, id) = (rng.i64(-7..73), rng.i32(-12..42), rng.i64(-5..1505));
        let code = event(id.max(0)).code;
        let (filter, holds): (_, Condition<'_>) = match rng.u8(..8) {
            0 => (Event::EVENT_ID.eq(group), Box::new(|e| e.event_id == group)),
            1 => (
                Event::EVENT_ID.eq(group).and(Event::START_WEEK.gt(week)),
                Box::new(|e| e.event_id == group && e.start_week > week),
            ),
            2 => (
                Event::EVENT_ID.is_in([group, 3, group]).and(Event::START_WEEK.le(week)),
                Box::new(|e| [group, 3].contains(&e.event_id) && e.start_week <= week),
            ),
            3 => (Event::END_WEEK.lt(week), Box::new(|e| e.end_week.is_some_and(|end| end < week))),
            4 => (
                Event::END_WEEK.is_null().and(Event::CODE.eq(&code)),
                Box::new(|e| e.end_week.is_none() && e.code == code),
            ),
            5 => (Event::ID.between(id, id + 40), Box::new(|e| (id..=id + 40).contains(&e.id))),
            6 => (
                Event::ID.is_in([id, 1, id]).and(Event::START_WEEK.ne(1)),
                Box::new(|e| e.id == id && e.start_week != 1),
            ),
            _ => (
                Event::START_WEEK.eq(week).and(Event::EVENT_ID.eq(group)),
                Box::new(|e| e.event_id == group && e.start_week == week),
            ),
        };
        let mut expected: Vec<_> = events.iter().filter(|event| holds(event)).collect();
        let mut query = Event::query().filter(filter).limit(25).offset(1);
        match rng.u8(..3) {
            0 => {}
            1 => {
                query = query.order_by(Event::START_WEEK.desc());
                expected.sort_by_key(|e| std::cmp::Reverse((e.start_week, e.id)));
            }
            _ => {
                query = query.order_by(Event::EVENT_ID.asc()).order_by(Event::START_WEEK.asc());
                expected.sort_by_key(|e| (e.event_id, e.start_week));
            }
        }
        assert_eq!(
            events.select(&query).unwrap(),
            expected.iter().copied().skip(1).take(25).collect::<Vec<_>>(),
            "{query:?}"
        );
        assert_eq!(events.select(&query.offset(0).limit(9999)).unwrap(), expected);
    }
}
