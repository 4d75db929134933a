//! A child whose rows cannot be followed is invalidated whole.

use super::agree;
use crate::support::*;

matrix!(databases: children_follow_a_key_to_null);
matrix!(postgres: the_ends_of_a_key_may_differ, a_parent_may_leave_its_partition, a_write_to_a_parent_table_reaches_its_heirs);
matrix!(mysql: a_child_that_may_only_be_read_is_invalidated);

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "owners", primary_key(id))]
struct Owner {
    id: i32,
    name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Rapidash)]
#[rapidash(table = "pets", primary_key(id), index(name))]
struct Pet {
    id: i32,
    name: Option<String>,
}

/// Runs `sql`, and caches the pet with id 1.
async fn pets<DB: TestDb>(world: &World<DB>, sql: &str) -> Cache<DB> {
    world.sql(sql).await;
    let builder = world.builder().lease(SHORT_LEASE).uncached::<Owner>();
    let cache = builder.read_write::<Pet>().warm_up().await.unwrap();
    agree(&cache, Pet::find(1)).await;
    cache
}

fn schema(parent: &str, child: &str, action: &str, pet: &str) -> String {
    format!(
        "CREATE TABLE owners (id INT PRIMARY KEY, name {parent} UNIQUE);
        CREATE TABLE pets (id INT PRIMARY KEY, name {child}, FOREIGN KEY (name) REFERENCES owners (name) {action});
        INSERT INTO owners VALUES (1, 'rex'); INSERT INTO pets VALUES (1, '{pet}')"
    )
}

async fn children_follow_a_key_to_null<DB: TestDb>(world: World<DB>) {
    let cache = pets(&world, &schema("VARCHAR(9)", "VARCHAR(9)", "ON UPDATE CASCADE", "rex")).await;
    let strays = || Pet::query().filter(Pet::NAME.is_null());
    warm(&cache, strays(), &[]).await;
    cache.update(&mut Owner { id: 1, name: None }).await.unwrap();
    warm(&cache, strays(), &[Pet { id: 1, name: None }]).await;
}

async fn the_ends_of_a_key_may_differ<DB: TestDb>(world: World<DB>) {
    for (parent, child, pet) in
        [("CHAR(5)", "TEXT", "rex  "), ("TEXT COLLATE \"C\"", "TEXT COLLATE \"POSIX\"", "rex")]
    {
        let cache = pets(&world, &schema(parent, child, "ON DELETE CASCADE", pet)).await;
        assert_eq!(Owner::find(1).delete().execute(&cache).await.unwrap(), 1);
        warm(&cache, Pet::find(1), &[]).await;
        cache.close().await;
        world.sql("DROP TABLE pets, owners; DELETE FROM rapidash_control").await;
    }
}

async fn a_parent_may_leave_its_partition<DB: TestDb>(world: World<DB>) {
    let cache = pets(
        &world,
        "CREATE TABLE owners (id INT PRIMARY KEY, name TEXT) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF owners (UNIQUE (name)) FOR VALUES FROM (0) TO (10);
        CREATE TABLE late PARTITION OF owners DEFAULT;
        CREATE TABLE pets (id INT PRIMARY KEY, name TEXT REFERENCES early (name) ON DELETE CASCADE);
        INSERT INTO owners VALUES (1, 'rex'); INSERT INTO pets VALUES (1, 'rex')",
    )
    .await;
    Owner::find(1).update().set(Owner::ID.to(11)).execute(&cache).await.unwrap();
    warm(&cache, Pet::find(1), &[]).await;
}

async fn a_write_to_a_parent_table_reaches_its_heirs<DB: TestDb>(world: World<DB>) {
    let cache = pets(
        &world,
        "CREATE TABLE owners (id INT PRIMARY KEY, name TEXT);
        CREATE TABLE pets (PRIMARY KEY (id)) INHERITS (owners);
        INSERT INTO owners VALUES (1, 'ann'); INSERT INTO pets VALUES (1, 'rex')",
    )
    .await;
    let last = Owner::query().order_by(Owner::NAME.desc()).limit(1);
    assert_eq!(last.update().set(Owner::NAME.to("max")).execute(&cache).await.unwrap(), 1);
    warm(&cache, Pet::find(1), &[Pet { id: 1, name: Some("max".into()) }]).await;

    let mut tx = cache.begin().await.unwrap();
    let connection = tx.connection(Writes::named("owners")).await.unwrap();
    DB::run(connection, "DELETE FROM owners WHERE name = 'max'").await.unwrap();
    tx.commit().await.unwrap();
    warm(&cache, Pet::find(1), &[]).await;
    assert_eq!(Owner::query().count(&cache).await.unwrap(), 1);
}

async fn a_child_that_may_only_be_read_is_invalidated<DB: TestDb>(world: World<DB>) {
    let reader =
        pets(&world, &schema("VARCHAR(9)", "VARCHAR(9)", "ON DELETE CASCADE", "rex")).await;
    let name = format!("u{}", world.url.rsplit('_').next().unwrap());
    let user = format!("{name}@'127.0.0.1'");
    world
        .sql(&format!(
            "CREATE USER {user}; GRANT ALL ON owners TO {user};
        GRANT ALL ON rapidash_control TO {user}; GRANT SELECT ON pets TO {user}"
        ))
        .await;
    let pool = connect::<DB>(&world.url.replace("root@", &format!("{name}@")), 2).await;
    let writer =
        world.builder_on(pool).lease(SHORT_LEASE).uncached::<Owner>().warm_up().await.unwrap();
    assert_eq!(Owner::find(1).delete().execute(&writer).await.unwrap(), 1);
    warm(&reader, Pet::find(1), &[]).await;
}
