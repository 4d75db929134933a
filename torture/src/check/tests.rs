use super::*;
use crate::history::{Cause, Commit, Event, LEASE, Route, Time};

const ONE_LEASE: Time = LEASE.as_nanos() as Time;

const FIRST: Row = Row { id: 1, stamp: 0, handle: 10, team: 20, counter: 0 };
const MOVED: Row = Row { stamp: 1, team: 21, ..FIRST };
const RENAMED: Row = Row { stamp: 2, handle: 11, ..MOVED };

/// The history of one row, which starts as `FIRST`.
struct History {
    commits: Commits,
    ledger: Vec<(Row, bool)>,
}

impl History {
    fn new() -> Self {
        Self { commits: Commits::default(), ledger: vec![(FIRST, false)] }
    }

    /// `MOVED` is committed from time 100 to 200.
    fn moved() -> Self {
        Self::new().write(MOVED, 100, Some(200))
    }

    /// The same by another route.
    fn moved_by(route: Route) -> Self {
        Self::new().write_by(route, MOVED, 100, Some(200))
    }

    fn sync(mut self, began: Time, ended: Time) -> Self {
        self.commits.note(Event::Synced { began, ended });
        self
    }

    fn write(self, row: Row, at: Time, returned: Option<Time>) -> Self {
        self.write_by(Route::Builder, row, at, returned)
    }

    fn write_by(mut self, route: Route, row: Row, at: Time, returned: Option<Time>) -> Self {
        let (stamp, increments) = (row.stamp, (row.counter > 0).then_some(row.id));
        let cause = Cause::Statement;
        self.commits.note(Event::Committing(Commit { stamp, at, route, cause, increments }));
        if let Some(at) = returned {
            self.commits.note(Event::Acknowledged { stamp, at });
        }
        self.ledger.push((row, false));
        self
    }

    fn checker(self) -> Checker {
        let &(last, deleted) = self.ledger.last().unwrap();
        Checker::new(self.commits, &self.ledger, (!deleted).then_some(last).as_slice())
    }

    /// Stale, dirty and excused.
    fn read(self, index: Index, keys: &[i64], began: Time, rows: &[Row]) -> [u64; 3] {
        let mut checker = self.checker();
        checker.read(&read(index, keys, began, rows));
        let tally = checker.finish();
        [tally.stale, tally.dirty, tally.excused]
    }
}

fn read(index: Index, keys: &[i64], began: Time, rows: &[Row]) -> Read {
    Read { index, keys: keys.to_vec(), began, ended: began + 10, rows: rows.to_vec() }
}

const FRESH: [u64; 3] = [0, 0, 0];
const STALE: [u64; 3] = [1, 0, 0];
const DIRTY: [u64; 3] = [0, 1, 0];
const EXCUSED: [u64; 3] = [0, 0, 1];

#[test]
fn either_state_may_be_read_during_a_commit() {
    for rows in [&[FIRST][..], &[MOVED], &[FIRST, MOVED], &[]] {
        assert_eq!(History::moved().read(Index::Team, &[20, 21], 150, rows), FRESH);
    }
}

#[test]
fn an_old_row_is_stale_once_the_commit_has_returned() {
    assert_eq!(History::moved().read(Index::Id, &[1], 201, &[MOVED]), FRESH);
    assert_eq!(History::moved().read(Index::Id, &[1], 201, &[FIRST]), STALE);
}

#[test]
fn lingering_and_missing_members_are_stale() {
    assert_eq!(History::moved().read(Index::Team, &[20], 201, &[FIRST]), STALE);
    assert_eq!(History::moved().read(Index::Team, &[20, 21], 201, &[]), STALE);
}

#[test]
fn a_later_departure_does_not_explain_a_missing_member() {
    assert_eq!(History::moved().read(Index::Team, &[20], 50, &[]), STALE);
}

#[test]
fn a_deleted_row_is_stale() {
    for (rows, verdict) in [(&[FIRST][..], STALE), (&[], FRESH)] {
        let mut history = History::moved();
        history.ledger[1].1 = true;
        assert_eq!(history.read(Index::Handle, &[10], 201, rows), verdict);
    }
}

#[test]
fn rolled_back_early_altered_and_unasked_rows_are_dirty() {
    assert_eq!(History::moved().read(Index::Id, &[1], 50, &[Row { stamp: -1, ..FIRST }]), DIRTY);
    assert_eq!(History::moved().read(Index::Id, &[1], 50, &[MOVED]), DIRTY);
    assert_eq!(History::moved().read(Index::Id, &[1], 50, &[Row { team: 5, ..FIRST }]), DIRTY);
    assert_eq!(History::moved().read(Index::Id, &[2], 50, &[FIRST]), DIRTY);
}

#[test]
fn a_killed_writer_excuses_only_entries_that_nobody_wrote_since() {
    let history = || History::new().write(MOVED, 100, None).write(RENAMED, 300, Some(400));
    assert_eq!(history().read(Index::Team, &[20], 401, &[FIRST]), EXCUSED);
    assert_eq!(history().read(Index::Id, &[1], 401, &[FIRST]), STALE);
}

#[test]
fn a_slow_writer_excuses_nothing() {
    let history = History::new().write(MOVED, 100, Some(900)).write(RENAMED, 300, Some(400));
    assert_eq!(history.read(Index::Team, &[20], 401, &[FIRST]), STALE);
}

#[test]
fn the_sweep_counts_what_a_killed_writer_left_apart() {
    for (returned, expected) in [(None, (0, 1)), (Some(200), (1, 0))] {
        let mut checker = History::new().write(MOVED, 100, returned).checker();
        checker.sweep(&read(Index::Id, &[1], 900, &[FIRST]));
        let tally = checker.finish();
        assert_eq!((tally.stale, tally.excused), expected);
    }
}

#[test]
fn raw_sql_and_adopted_transactions_are_held_to_the_commits_return() {
    for route in [Route::Lent, Route::Adopted] {
        assert_eq!(History::moved_by(route).read(Index::Id, &[1], 199, &[FIRST]), FRESH);
        assert_eq!(History::moved_by(route).read(Index::Id, &[1], 201, &[FIRST]), STALE);
    }
}

#[test]
fn plain_sql_is_held_to_one_lease_from_its_commit() {
    let at = |began, rows| History::moved_by(Route::Plain).read(Index::Id, &[1], began, rows);
    assert_eq!(at(201, &[MOVED]), FRESH);
    assert_eq!(at(199 + ONE_LEASE, &[FIRST]), FRESH);
    assert_eq!(at(201 + ONE_LEASE, &[FIRST]), STALE);
}

#[test]
fn plain_sql_is_held_to_the_first_return_of_a_sync_that_began_after_it() {
    let history = || History::moved_by(Route::Synced).sync(210, 900).sync(190, 220).sync(300, 400);
    assert_eq!(history().read(Index::Id, &[1], 399, &[FIRST]), FRESH);
    assert_eq!(history().read(Index::Id, &[1], 401, &[FIRST]), STALE);
}

#[test]
fn a_slow_sync_does_not_extend_the_lease() {
    let history = History::moved_by(Route::Synced).sync(210, 5 * ONE_LEASE);
    assert_eq!(history.read(Index::Id, &[1], 201 + ONE_LEASE, &[FIRST]), STALE);
}

#[test]
fn a_commit_does_not_answer_for_the_key_that_plain_sql_took_from_its_row() {
    let history = || History::moved_by(Route::Plain).write(RENAMED, 300, Some(400));
    assert_eq!(history().read(Index::Team, &[20], 401, &[FIRST]), FRESH);
    assert_eq!(history().read(Index::Team, &[20], 201 + ONE_LEASE, &[FIRST]), STALE);
    assert_eq!(history().read(Index::Team, &[21], 401, &[]), STALE);
    assert_eq!(history().read(Index::Id, &[1], 401, &[FIRST]), STALE);
}

#[test]
fn a_killed_writer_whose_record_is_in_the_log_excuses_nothing() {
    for route in [Route::Adopted, Route::Plain, Route::Synced] {
        let killed = || History::new().write_by(route, MOVED, 100, None);
        let history = || killed().write(RENAMED, 300, Some(400));
        assert_eq!(history().read(Index::Team, &[20], 299 + ONE_LEASE, &[FIRST]), FRESH);
        assert_eq!(history().read(Index::Team, &[20], 301 + ONE_LEASE, &[FIRST]), STALE);

        let mut checker = killed().checker();
        checker.sweep(&read(Index::Id, &[1], 900, &[FIRST]));
        assert_eq!(checker.finish().stale, 1);
    }
}

#[test]
fn a_run_fails_unless_each_kind_of_writer_had_writes() {
    let mut history = History::moved_by(Route::Plain).write_by(Route::Synced, RENAMED, 300, None);
    history.commits.note(Event::Hits(1));
    let tally = history.checker().finish();
    assert_eq!(tally.failure(&[Route::Plain], &[Cause::Statement]), None);
    assert_eq!(
        tally.failure(&[Route::Plain, Route::Synced], &[Cause::Cascade]).unwrap(),
        "a run without Synced writes or Cascade writes proves too little"
    );
}

#[test]
fn an_overwritten_increment_is_lost() {
    for (counter, lost) in [(2, 0), (1, 1)] {
        let history = History::new().write(Row { stamp: 1, counter: 1, ..FIRST }, 100, None);
        let history = history.write(Row { stamp: 2, counter, ..FIRST }, 300, Some(400));
        assert_eq!(history.checker().finish().lost, lost);
    }
}

#[test]
fn an_acknowledged_write_that_never_landed_is_lost() {
    let mut history = History::moved();
    history.ledger.pop();
    assert_eq!(history.checker().finish().lost, 1);
}

#[test]
fn errors_and_idle_runs_fail() {
    let passes = |mut history: History, events: &[Event]| {
        events.iter().for_each(|event| history.commits.note(event.clone()));
        history.checker().finish().failure(&[Route::Builder], &[]).is_none()
    };
    assert!(passes(History::moved(), &[Event::Hits(1)]));
    assert!(!passes(History::moved(), &[Event::Hits(1), Event::Error("refused".into())]));
    assert!(!passes(History::moved(), &[]));
    assert!(!passes(History::new(), &[Event::Hits(1)]));
}
