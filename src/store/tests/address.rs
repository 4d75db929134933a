//! Cache URLs.

use crate::ErrorKind;
use crate::store::Address;

#[test]
fn names_are_canonical_and_parse_again() {
    for (url, name) in [
        (" MemCached://Cache.Example/ \n", "memcached://cache.example:11211"),
        ("memcached://[0:0::1]:7", "memcached://[::1]:7"),
        ("redis://localhost/0", "redis://localhost:6379"),
        ("redis://app:hunter2@127.0.0.1:7/02", "redis://127.0.0.1:7/2"),
        ("valkey://localhost", "redis://localhost:6379"),
        ("memcached://app:hunter2@localhost", "memcached://localhost:11211"),
        ("memcacheds://localhost?ca=/hunter2.pem", "memcacheds://localhost:11211"),
        ("valkeys://:hunter2@a/1?cert=/c&key=/hunter2", "rediss://a:6379/1"),
        ("redis+unix://app:hunter2@/run/a b%3f?db=2", "redis+unix:///run/a%20b%3F?db=2"),
        ("memcached+unix:///run/m.sock", "memcached+unix:///run/m.sock"),
        ("redis+cluster://:hunter2@b:2,[::1]:3,a,b:2/0", "redis+cluster://[::1]:3,a:6379,b:2"),
        (
            "rediss+sentinel://b,a:1/my%2Fcache/4?sentinel_password=hunter2",
            "rediss+sentinel://a:1,b:26379/my%2Fcache/4",
        ),
        ("memory://", "memory://"),
        ("memory://?max_bytes=67108864", "memory://"),
        ("memory:///?max_bytes=5", "memory://?max_bytes=5"),
    ] {
        let address = Address::parse(url).unwrap();
        assert_eq!(address.name(), name);
        assert!(name.starts_with(address.scheme()));
        assert_eq!(Address::parse(name).unwrap().with_credentials_of(&address), address);
        assert!(!format!("{address} {address:?}").contains("hunter2"));
    }
}

#[test]
fn a_password_for_tls_is_not_lent_to_a_plain_connection() {
    let [plain, secure] =
        ["redis://a", "rediss://:hunter2@a"].map(|url| Address::parse(url).unwrap());
    assert_eq!(plain.with_credentials_of(&secure), plain);
}

#[test]
fn errors_name_the_cause_and_never_the_password() {
    for (url, cause) in [
        ("", "no scheme"),
        ("app:hunter2@localhost:6379", "no scheme"),
        ("http://localhost", "unknown scheme `http`"),
        ("rediss://:hunter2@localhost?verify=false", "unknown parameter `verify`"),
        ("rediss://localhost?cert=/c", "both or neither"),
        ("redis://localhost?ca=/c", "unknown parameter `ca`"),
        ("redis+unix://run/r.sock", "absolute path"),
        ("redis+unix:///r.sock?db=x", "database number"),
        ("redis+cluster://a,", "host"),
        ("redis+cluster://a/1", "only database 0"),
        ("redis+sentinel://a,b", "no service"),
        ("redis+sentinel://a/s?sentinel_user=app", "without `sentinel_password`"),
        ("redis+sentinel://a/s?sentinel_password=x&hunter2", "%26"),
        ("redis://", "host"),
        ("redis://a,b", "several hosts"),
        ("redis+sentinel://a/cache&sentinel_password=hunter2", "start parameters with `?`"),
        ("redis+sentinel://a/cache?sentinel_password:hunter2", "an unknown parameter"),
        ("redis+sentinel://a/cache?sentinel_user=a?sentinel_password=hunter2", "stray"),
        ("redis://localhost:99999", "port"),
        ("redis://localhost:0", "port"),
        ("redis://localhost/hunter2", "database number"),
        ("redis://localhost?password=hunter2", "unknown parameter `password`"),
        ("redis://app:1?hunter2@localhost", "percent-encode"),
        ("redis://app:hunter2/x@localhost", "percent-encode"),
        ("redis://:hunter2%ff@localhost", "UTF-8"),
        ("memcached://:hunter2@localhost", "both a user and a password"),
        ("memcached://app:hunter2%0D%0A@localhost", "without spaces"),
        ("memory://localhost", "host"),
        ("memory://?size=1", "unknown parameter `size`"),
        ("memory://?max_bytes=64M", "number of bytes"),
        ("memory://?max_bytes=0", "positive"),
    ] {
        let error = Address::parse(url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        let message = format!("{error:?}");
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}
