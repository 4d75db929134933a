//! The changes that an operator asks for.

use super::{AdminClient, tables};
use crate::change_log::{EVERY_TABLE, Reason};
use crate::cluster::{Mode, PendingChange, see_through, servers};
use crate::coherence::{Changes, Invalidator};
use crate::database::{Backend, Connection, outline};
use crate::engine::dependencies::Dependencies;
use crate::observe::printable;
use crate::routing::sets::is_in_process;
use crate::schema::catalog::{Nature, TableName};
use crate::store::Address;
use crate::{Error, ErrorKind, Result};

impl<DB: Backend> AdminClient<DB> {
    /// Invalidates a table, or all for `*`, and all that a write to it can reach. Returns the names
    /// of those that are cached.
    pub async fn invalidate(&self, given: &str) -> Result<Vec<String>> {
        let mut changes = Changes::default();
        self.dependencies(given)
            .await?
            .iter()
            .for_each(|table| changes.write_all(table, Reason::Requested));
        let view = self.cluster.refresh().await?;
        let cached = view.modes().map(|(table, _)| table).filter(|table| changes.covers(table));
        let cached = cached.map(str::to_owned).collect();
        // It names no entries, so no server is called and none can be fenced.
        let visible = Invalidator::new(&self.cluster).invalidate(changes).await?;
        self.cluster.env.sleep_until(visible).await;
        Ok(cached)
    }

    async fn dependencies(&self, given: &str) -> Result<Vec<String>> {
        if given == EVERY_TABLE {
            return Ok(vec![EVERY_TABLE.to_owned()]);
        }
        let connection = &mut Connection::acquire(&self.pool).await?;
        let (default, all) = outline::tables(connection).await?;
        let near = |name: &&TableName| {
            name.schema == default || given.contains('.') || self.is_cached(name)
        };
        let table = tables::find(given, all.iter().filter(near), &default, "table")?;
        let mut wanted = self.cached_in_each_schema(&all);
        wanted.push(table);
        let (catalog, mut problems) =
            (tables::read_catalog(connection, &wanted).await?, Vec::new());
        let dependencies = Dependencies::new(&catalog, &self.triggers, &mut problems);
        if !problems.is_empty() {
            return Err(Error::new(ErrorKind::Config, printable(&problems.join("; "))));
        }
        // A write through a view or to a partition lands in tables that it does not name.
        let found = catalog.tables.last().and_then(Option::as_ref);
        if found.is_none_or(|table| table.nature == Nature::View) {
            return Ok(vec![EVERY_TABLE.to_owned()]);
        }
        let id = table.to_string();
        Ok(dependencies.of(&id).reachable.iter().chain([&id]).cloned().collect())
    }

    /// One of `all` for each schema with cached tables. MySQL's foreign keys and triggers are read only
    /// for the schemas that are asked about.
    pub(super) fn cached_in_each_schema<'a>(&self, all: &'a [TableName]) -> Vec<&'a TableName> {
        let mut cached: Vec<_> = all.iter().filter(|name| self.is_cached(name)).collect();
        cached.dedup_by_key(|name| &name.schema);
        cached
    }

    fn is_cached(&self, table: &TableName) -> bool {
        let id = table.to_string();
        self.cluster.view().modes().any(|(cached, _)| cached == id)
    }

    pub(super) async fn cached_table(&self, given: &str) -> Result<TableName> {
        let (default, mut all) =
            outline::tables(&mut Connection::acquire(&self.pool).await?).await?;
        all.retain(|name| self.is_cached(name));
        tables::find(given, all.iter(), &default, "cached table").cloned()
    }

    /// Switches a table's mode in every process. Returns its full name, and the mode that it had.
    pub async fn set_mode(&self, given: &str, mode: Mode) -> Result<(String, Mode)> {
        let table = self.cached_table(given).await?.to_string();
        let before = self.cluster.view().modes().find(|it| it.0 == table).map_or(mode, |it| it.1);
        let change = self.cluster.set_mode(&table, mode);
        see_through(&self.cluster, PendingChange::Table(&table), change).await?;
        Ok((table, before))
    }

    /// Adds a server to a set, or gives it a new weight there. Returns its name.
    pub async fn add_server(&self, url: &str, set: &str, weight: u32) -> Result<String> {
        let mut address = Address::parse(url)?;
        let name = address.name().to_owned();
        if is_in_process(&name) {
            let message = "memory:// belongs to one process, and only that can add it; give it to the builder";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        // So that a password can stay in the configuration, and off the command line.
        if address == Address::parse(&name)? {
            address = self.credentials.complete(&address);
        }
        let change = self.credentials.add(&self.cluster, address, set, weight);
        see_through(&self.cluster, PendingChange::Ring, change).await?;
        Ok(name)
    }

    /// Takes a server out of one set, or all of them. Returns its name.
    pub async fn remove_server(&self, url: &str, set: Option<&str>) -> Result<String> {
        let address = Address::parse(url)?;
        let change = servers::remove(&self.cluster, &address, set);
        see_through(&self.cluster, PendingChange::Ring, change).await?;
        Ok(address.name().to_owned())
    }
}
