//! Turning a TTL into a number that Memcached reads as meant.

use std::time::Duration;

/// Memcached reads a larger number as a date.
const LONGEST_RELATIVE: u64 = 30 * 24 * 60 * 60;

/// Its clock counts whole seconds and ticks about once a second, so it can be almost two behind.
const CLOCK_LAG: u64 = 2;

const NEVER: u64 = 0;

/// The `T` flag for `ttl`. `server_time` gives the server's Unix time, which ours may not match.
pub(super) fn flag(ttl: Option<Duration>, server_time: impl FnOnce() -> u64) -> u64 {
    let Some(ttl) = ttl else { return NEVER };
    if ttl.is_zero() {
        return 1;
    }
    let seconds = ttl.as_secs().saturating_add(u64::from(ttl.subsec_nanos() > 0) + CLOCK_LAG);
    if seconds <= LONGEST_RELATIVE {
        return seconds;
    }
    // Dates end in 2038. Past that, only "never" is not early.
    let date = server_time().saturating_add(seconds);
    if date <= i32::MAX as u64 { date } else { NEVER }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000;

    fn seconds(ttl: u64) -> u64 {
        flag(Some(Duration::from_secs(ttl)), || NOW)
    }

    #[test]
    fn short_ttls_round_up_and_are_never_endless() {
        assert_eq!(seconds(0), 1);
        assert_eq!(flag(Some(Duration::from_millis(500)), || NOW), 3);
        assert_eq!(seconds(60), 62);
    }

    #[test]
    fn long_ttls_are_dates_on_the_servers_clock() {
        assert_eq!(seconds(LONGEST_RELATIVE - 2), LONGEST_RELATIVE);
        assert_eq!(seconds(LONGEST_RELATIVE - 1), NOW + LONGEST_RELATIVE + 1);
        assert_eq!(seconds(LONGEST_RELATIVE + 1), NOW + LONGEST_RELATIVE + 3);
    }

    #[test]
    fn ttls_past_the_last_date_never_expire() {
        assert_eq!(seconds(i32::MAX as u64 - NOW), NEVER);
        assert_eq!(flag(Some(Duration::MAX), || NOW), NEVER);
        assert_eq!(flag(None, || NOW), NEVER);
    }
}
