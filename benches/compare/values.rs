//! A remote keyspace, against a bare client that fetches the same items.

use rapidash::{Keyspace, Remote};
use rapidash_testkit::{Product, Server};

use crate::bare::Bare;
use crate::measure::{Load, leak};
use crate::report::Report;

const KEYS: u32 = 10_000;
const CROWD: Load = Load { rounds: 41, tasks: 64, calls: 50 };

pub(crate) async fn run(report: &mut Report) {
    for (product, store, target) in
        [(Product::Memcached, "memcached", 0.5), (Product::Redis, "redis", 1.3)]
    {
        let name = format!("value_get_64/{store}");
        if !report.wants(&name) {
            continue;
        }
        let server = Server::start(product);
        let remote = Remote::builder([server.url()]).build().unwrap();
        let values =
            leak(Keyspace::<u32, (u32, String)>::builder("values").remote(&remote).build());
        values
            .set_many((1..=KEYS).map(|key| (key, (key, format!("the value of key {key}")))))
            .await
            .unwrap();
        let bare = leak(Bare::connect(&server, CROWD.tasks).await);
        let keys = leak(bare.keys("values", KEYS.into()).await);

        let ours = move |_| async move {
            let key = fastrand::u32(1..=KEYS);
            assert_eq!(values.get(&key).await.unwrap().unwrap().0, key);
        };
        let baseline = move |task| async move {
            bare.get(task, &[&keys[fastrand::usize(..keys.len())]]).await
        };
        report.add(name, CROWD.compare(target, ours, baseline).await);
    }
}
