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
fn errors_name_the_cause_and_never_the_password() {
    for (url, cause) in [
        ("", "no scheme"),
        ("app:hunter2@localhost:6379", "no scheme"),
        ("http://localhost", "unknown scheme `http`"),
        ("rediss://:hunter2@localhost", "TLS"),
        ("redis://", "host"),
        ("redis://a,b", "several hosts"),
        ("redis://localhost:99999", "port"),
        ("redis://localhost:0", "port"),
        ("redis://localhost/hunter2", "database number"),
        ("redis://localhost?password=hunter2", "unknown parameter `password`"),
        ("redis://app:1?hunter2@localhost", "percent-encode"),
        ("redis://app:hunter2/x@localhost", "percent-encode"),
        ("redis://:hunter2%ff@localhost", "UTF-8"),
        ("memcached://app:hunter2@localhost", "credentials"),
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
