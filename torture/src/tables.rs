//! The cached table, those whose writes reach it, and the ledger that tells what really became of it.

use std::ops::Range;

use rapidash::prelude::*;
use rapidash::{Backend, Builder, Effects, Query};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, MySql, Pool, Postgres};

use crate::history::{Cause, Index, Route, Row};
use crate::hostile::Session;

const ROWS: i64 = 1024;
/// Rows of a group pass a few handles and teams among themselves, so that keys are reused.
const GROUP: i64 = 8;
pub(crate) const GROUPS: i64 = ROWS / GROUP;
pub(crate) const HOT_GROUPS: Range<i64> = 0..2;
/// Often read and seldom written, so that no later write hides an entry that is stale for a lease.
pub(crate) const QUIET_GROUPS: Range<i64> = 2..10;
/// Enough that the entries of cold rows outgrow the cache servers.
const PADDING: usize = 4096;

/// How the cache learns of writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Setup {
    Followed,
    SoleWriter,
}

impl Setup {
    pub(crate) fn routes(self) -> &'static [Route] {
        match self {
            Self::Followed => &Route::ALL,
            Self::SoleWriter => &[Route::Builder],
        }
    }

    pub(crate) fn causes(self) -> &'static [Cause] {
        match self {
            Self::Followed => &Cause::ALL,
            // A declared trigger would invalidate the whole table each time.
            Self::SoleWriter => &[Cause::Statement, Cause::Cascade],
        }
    }
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "items", unique(handle), index(team))]
pub(crate) struct Item {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
    pub(crate) stamp: i64,
    pub(crate) handle: i64,
    pub(crate) team: i64,
    pub(crate) counter: i64,
    pub(crate) padding: String,
}

/// The parent of the item with the same id, which is deleted with it.
#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "slots")]
pub(crate) struct Slot {
    #[rapidash(primary_key)]
    pub(crate) id: i64,
}

/// Inserting one fires a trigger that gives the item this stamp and team.
#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "transfers")]
pub(crate) struct Transfer {
    #[rapidash(primary_key)]
    pub(crate) stamp: i64,
    pub(crate) item: i64,
    pub(crate) team: i64,
}

/// One change to an item, added by the same transaction while it holds the item's lock. So the
/// ledger has exactly the commits that landed, a killed writer's too, and each item's in order.
#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "ledger")]
pub(crate) struct Change {
    #[rapidash(primary_key, generated)]
    pub(crate) position: i64,
    pub(crate) id: i64,
    pub(crate) stamp: i64,
    pub(crate) handle: i64,
    pub(crate) team: i64,
    pub(crate) counter: i64,
    pub(crate) deleted: bool,
    /// What the session's tenant was, as a trigger saw it.
    #[rapidash(generated)]
    pub(crate) tenant: Option<i64>,
}

impl Item {
    pub(crate) fn row(&self) -> Row {
        [self.id, self.stamp, self.handle, self.team, self.counter].into()
    }

    pub(crate) fn change(&self, deleted: bool) -> NewChange {
        let Self { id, stamp, handle, team, counter, .. } = *self;
        NewChange { id, stamp, handle, team, counter, deleted }
    }

    pub(crate) fn lookup(index: Index, keys: &[i64]) -> Query<Self> {
        let column = match index {
            Index::Id => Self::ID,
            Index::Handle => Self::HANDLE,
            Index::Team => Self::TEAM,
        };
        Self::query().filter(match keys {
            &[key] => column.eq(key),
            _ => column.is_in(keys.iter().copied()),
        })
    }
}

impl Change {
    pub(crate) fn row(&self) -> Row {
        [self.id, self.stamp, self.handle, self.team, self.counter].into()
    }
}

/// The keys that a group's rows can have. Some are always absent.
pub(crate) fn keys(index: Index, group: i64) -> Range<i64> {
    let count = match index {
        Index::Id => GROUP,
        Index::Handle => GROUP * 2,
        Index::Team => GROUP / 2,
    };
    group * count..(group + 1) * count
}

/// Random, so that compression cannot shrink it. Only cold rows have any, so that others race faster.
pub(crate) fn padding(group: i64) -> String {
    let length = if group < QUIET_GROUPS.end { 0 } else { PADDING };
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

pub(crate) fn cache<DB: Database>(pool: Pool<DB>, setup: Setup) -> Builder<DB> {
    let builder = Cache::builder(pool).read_write::<Item>().uncached::<Slot>().uncached::<Change>();
    // Were it undeclared, no commit would write a row through.
    let builder = builder.trigger("ledger", "note_tenant", Effects::same_row());
    match setup {
        Setup::Followed => builder.uncached::<Transfer>().install_triggers(),
        Setup::SoleWriter => builder.sole_writer(),
    }
}

pub(crate) trait Database: Backend + Session {
    const SERIAL: &str;
    /// Creates the ledger's trigger.
    const NOTE_TENANT: &str;
    /// Creates the trigger of `transfers`.
    const TRANSFER: &str;

    fn run(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// The item that meets a condition, which a lock may follow.
    async fn find(connection: &mut Self::Connection, condition: &str) -> sqlx::Result<Option<Row>>;
}

macro_rules! database {
    ($database:ty, $serial:literal, $note_tenant:literal, $transfer:literal) => {
        impl Database for $database {
            const SERIAL: &str = $serial;
            const NOTE_TENANT: &str = $note_tenant;
            const TRANSFER: &str = $transfer;

            async fn run(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<()> {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop)
            }

            async fn find(
                connection: &mut Self::Connection,
                condition: &str,
            ) -> sqlx::Result<Option<Row>> {
                let sql =
                    format!("SELECT id, stamp, handle, team, counter FROM items WHERE {condition}");
                let found = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?;
                Ok(found
                    .first()
                    .map(|row| std::array::from_fn(|at| sqlx::Row::get(row, at)).into()))
            }
        }
    };
}

database!(
    MySql,
    "AUTO_INCREMENT",
    "CREATE TRIGGER note_tenant BEFORE INSERT ON ledger FOR EACH ROW SET NEW.tenant = @tenant",
    "CREATE TRIGGER transfer AFTER INSERT ON transfers FOR EACH ROW
         UPDATE items SET stamp = NEW.stamp, team = NEW.team WHERE id = NEW.item"
);
database!(
    Postgres,
    "GENERATED BY DEFAULT AS IDENTITY",
    "CREATE FUNCTION note_tenant() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
         NEW.tenant = NULLIF(current_setting('torture.tenant', true), ''); RETURN NEW;
     END $$;
     CREATE TRIGGER note_tenant BEFORE INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION note_tenant()",
    "CREATE FUNCTION transfer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
         UPDATE public.items SET stamp = NEW.stamp, team = NEW.team WHERE id = NEW.item; RETURN NULL;
     END $$;
     CREATE TRIGGER transfer AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION transfer()"
);

/// Creates the tables. Every fourth id starts absent.
pub(crate) async fn create<DB: Database>(pool: &Pool<DB>, setup: Setup) -> crate::Result<()> {
    let columns = "stamp BIGINT NOT NULL, handle BIGINT NOT NULL, team BIGINT NOT NULL, \
                   counter BIGINT NOT NULL";
    let (serial, cold) = (DB::SERIAL, QUIET_GROUPS.end);
    let (padding, first_cold) = (padding(cold), cold * GROUP);
    let slots = Vec::from_iter((0..ROWS).map(|id| format!("({id})"))).join(", ");
    let rows = (0..ROWS).filter(|id| id % 4 != 3);
    let rows: Vec<_> = rows.map(|id| format!("({id}, 0, {}, {}, 0, '')", id * 2, id / 2)).collect();
    let sql = format!(
        "CREATE TABLE slots (id BIGINT PRIMARY KEY);
         CREATE TABLE transfers (stamp BIGINT PRIMARY KEY, item BIGINT NOT NULL, team BIGINT NOT NULL);
         CREATE TABLE items (id BIGINT PRIMARY KEY, {columns}, padding TEXT NOT NULL, UNIQUE (handle),
             FOREIGN KEY (id) REFERENCES slots (id) ON DELETE CASCADE);
         CREATE INDEX items_team ON items (team);
         CREATE TABLE ledger (position BIGINT {serial} PRIMARY KEY, id BIGINT NOT NULL, {columns},
             deleted BOOLEAN NOT NULL, tenant BIGINT);
         INSERT INTO slots VALUES {slots};
         INSERT INTO items VALUES {};
         UPDATE items SET padding = '{padding}' WHERE id >= {first_cold};
         INSERT INTO ledger (id, stamp, handle, team, counter, deleted)
             SELECT id, stamp, handle, team, counter, FALSE FROM items",
        rows.join(", ")
    );
    DB::run(&mut *pool.acquire().await?, &sql).await?;
    let transfer = (setup == Setup::Followed).then_some(DB::TRANSFER);
    for sql in [DB::NOTE_TENANT, DB::DECOY].into_iter().chain(transfer) {
        DB::run(&mut *pool.acquire().await?, sql).await?;
    }
    Ok(rapidash::migrate(pool).await?)
}
