use rapidash::Rapidash;

#[derive(Clone, Rapidash)]
#[rapidash(table = "users")]
struct User {
    #[rapidash(primary_key)]
    id: i64,
    address: std::net::Ipv4Addr,
}

fn main() {}
