//! One of three cache servers dies or freezes under load. The baselines here are bounds: a read
//! may take the timeout and a database read, writes may stall for a lease, and hits must be back
//! within ten seconds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};
use sqlx::Postgres;

use crate::database::Database;
use crate::measure::{Outcome, leak};
use crate::models::{LOGINS, UserLogin};
use crate::report::Report;
use crate::rig::Rig;

const TIMEOUT: Duration = Duration::from_millis(250);
const LEASE: Duration = Duration::from_secs(1);
const OUTAGE: Duration = Duration::from_secs(4);

type Fault = fn(&Server);

const FAULTS: [(&str, Fault, Fault); 2] =
    [("dead", Server::kill, Server::restart), ("frozen", Server::freeze, Server::thaw)];

pub(crate) async fn run(report: &mut Report) {
    for (store, store_name) in [(Product::Memcached, "memcached"), (Product::Redis, "redis")] {
        let name = |figure, fault| format!("outage_{figure}/{fault}/{store_name}");
        let wanted = |fault| {
            ["read", "write", "return"].iter().any(|figure| report.wants(&name(*figure, fault)))
        };
        let faults: Vec<_> = FAULTS.into_iter().filter(|fault| wanted(fault.0)).collect();
        if faults.is_empty() {
            continue;
        }
        let (database, stores) =
            (Server::start(Product::Postgres), [(); 3].map(|()| Server::start(store)));
        let rig = Rig::<Postgres>::start(&database, &stores, store_name).await;
        for (fault, fail, recover) in faults {
            for (figure, outcome) in measure(rig, &stores[0], fail, recover).await {
                report.add(name(figure, fault), outcome);
            }
            rig.check().await;
        }
        rig.stop().await;
    }
}

async fn measure(
    rig: &'static Rig<Postgres>,
    server: &Server,
    fail: Fault,
    recover: Fault,
) -> [(&'static str, Outcome); 3] {
    rig.fill().await;
    let (cache, stop) = (&rig.cache, leak(AtomicBool::new(false)));
    let read = move |id| async move {
        assert_eq!(UserLogin::find(id).fetch_one(cache).await.unwrap().id, id)
    };
    let readers = [(); 4].map(|()| timed(stop, read));
    let plain =
        timed(
            stop,
            move |id| async move { assert_eq!(Postgres::select(&rig.plain, id).await.id, id) },
        );
    let writer = timed(stop, move |id| async move {
        assert_eq!(
            UserLogin::find(id)
                .update()
                .set(UserLogin::VISITS.add(1))
                .execute(cache)
                .await
                .unwrap(),
            1
        );
    });

    fail(server);
    tokio::time::sleep(OUTAGE).await;
    stop.store(true, Relaxed);
    let mut slowest_read = Duration::ZERO;
    for reader in readers {
        slowest_read = reader.await.unwrap().into_iter().fold(slowest_read, Duration::max);
    }
    let slowest_plain = plain.await.unwrap().into_iter().max().unwrap();
    let stalled: Duration =
        writer.await.unwrap().into_iter().filter(|time| *time > TIMEOUT / 2).sum();

    recover(server);
    let returned = Instant::now();
    loop {
        let before = cache.stats();
        UserLogin::query().filter(UserLogin::ID.is_in(1..=60)).fetch_all(cache).await.unwrap();
        if (cache.stats() - before).hits == 60 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let outcome = |ours: Duration, bound: Duration, target| Outcome {
        ours_ns: ours.as_nanos() as f64,
        baseline_ns: bound.as_nanos() as f64,
        target,
    };
    [
        // Timers fire a millisecond or two late.
        ("read", outcome(slowest_read, TIMEOUT + slowest_plain, 1.02)),
        ("write", outcome(stalled, LEASE, 1.5)),
        ("return", outcome(returned.elapsed(), Duration::from_secs(10), 1.0)),
    ]
}

/// Calls `operation` on random ids with short pauses until told to stop, and returns each call's time.
fn timed<F>(
    stop: &'static AtomicBool,
    operation: impl Fn(i64) -> F + Send + 'static,
) -> tokio::task::JoinHandle<Vec<Duration>>
where
    F: Future<Output = ()> + Send,
{
    tokio::spawn(async move {
        let mut times = Vec::new();
        while !stop.load(Relaxed) {
            let started = Instant::now();
            operation(fastrand::i64(1..=LOGINS)).await;
            times.push(started.elapsed());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        times
    })
}
