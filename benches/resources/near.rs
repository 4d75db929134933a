//! A keyspace's hit in its local tier, with and without a remote tier beneath, beside moka.

use std::sync::Arc;
use std::time::Duration;

use rapidash::local::Local;
use rapidash::{Keyspace, Remote};
use rapidash_testkit::{Product, Server};

use crate::TARGET;
use crate::support::measure::{Load, Outcome, leak};
use crate::support::report::Report;

const LOAD: Load = Load { rounds: 61, tasks: 1, calls: 10_000 };

pub(crate) async fn run(report: &mut Report) {
    for (size, keys) in [("10k", 10_000), ("100k", 100_000)] {
        if let name = format!("keyspace_local_{size}")
            && report.wants(&name)
        {
            report.add(name, hit(keys, None).await);
        }
        if let name = format!("two_tiers_{size}")
            && report.wants(&name)
        {
            let server = Server::start(Product::Redis);
            let remote = Remote::builder([server.url()]).build().unwrap();
            report.add(name, hit(keys, Some(&remote)).await);
        }
    }
}

async fn hit(keys: u64, remote: Option<&Remote>) -> Outcome {
    let mut builder = Keyspace::<u64, u64>::builder("numbers").local(Local::new(2 * keys));
    if let Some(remote) = remote {
        builder = builder.remote(remote);
    }
    let ours = leak(builder.build());
    let moka = moka::sync::Cache::builder().time_to_live(Duration::from_secs(3600));
    let moka = leak(moka.max_capacity(2 * keys).build());
    let all: Vec<_> = (0..keys).collect();
    for batch in all.chunks(500) {
        ours.set_many(batch.iter().map(|&key| (key, key))).await.unwrap();
        batch.iter().for_each(|&key| moka.insert(key, Arc::new(key)));
    }
    moka.run_pending_tasks();
    // Reads make the local copies, and the start of the subscription drops the first ones.
    while (ours.local_entries().len() as u64) < keys {
        for batch in all.chunks(500) {
            ours.get_many(batch).await.unwrap();
        }
    }

    let before = ours.stats().local_hits;
    let get = move |_| async move {
        let key = fastrand::u64(..keys);
        assert_eq!(*ours.get(&key).await.unwrap().unwrap(), key);
    };
    let baseline = move |_| async move {
        let key = fastrand::u64(..keys);
        assert_eq!(*moka.get(&key).unwrap(), key);
    };
    let outcome = LOAD.compare(TARGET, get, baseline).await;
    assert_eq!(ours.stats().local_hits - before, LOAD.total());
    outcome
}
