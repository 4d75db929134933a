//! Reads the state that a pool's hooks, or its other users, have left on a connection.

use super::{Adapter, Capabilities, Connection, Record, Statement};
use crate::Result;
use crate::schema::catalog::SessionSettings;

#[derive(Debug, Clone, Default)]
pub(crate) struct SessionState {
    pub(crate) settings: SessionSettings,
    /// Decides which table an unqualified name stands for.
    pub(crate) search_path: String,
}

impl SessionState {
    /// From a record that starts with [`Adapter::SESSION`].
    pub(super) fn new(record: &Record) -> Self {
        let [text, formats, search_path] = [0, 1, 2].map(|at| record.text(at).to_owned());
        Self { settings: SessionSettings { text, formats }, search_path }
    }
}

impl<DB: Adapter> Connection<DB> {
    pub(crate) async fn session(&mut self) -> Result<SessionState> {
        self.session_and("").await
    }

    /// Runs `command` too, in the same round trip.
    pub(crate) async fn session_and(&mut self, command: &str) -> Result<SessionState> {
        let separator = if command.is_empty() { "" } else { "; " };
        let text = format!("SELECT {} LIMIT 1{separator}{command}", DB::SESSION);
        let statement = Statement::command(DB::DIALECT, &text).returning("ttt");
        Ok(SessionState::new(&self.record(statement).await?))
    }

    /// The session's settings, if its next statement will read all that is committed and nothing
    /// else. It changes nothing on the connection.
    pub(super) async fn settings_if_current(
        &mut self,
        can: Capabilities,
    ) -> Option<SessionSettings> {
        let (before, is_current) = DB::is_current(can);
        let text = format!("{before}SELECT {}, {is_current} LIMIT 1", DB::SESSION);
        let record = self.record(Statement::command(DB::DIALECT, &text).returning("ttti")).await;
        record.ok().filter(|it| it.flag(3)).map(|it| SessionState::new(&it).settings)
    }
}
