//! Finding hot keys, and the policies for them.

mod detector;
mod redis;
mod servers;
mod shield;

use std::time::Duration;

use rapidash::hot_keys::{HotKeyOptions, Keys, LocalCopy};

const HOUR: Duration = Duration::from_secs(3600);

/// A key is hot from its first read, and stays so.
fn eager() -> HotKeyOptions {
    HotKeyOptions::default().sample(1).threshold(1).window(HOUR)
}

fn copying(keys: Keys) -> HotKeyOptions {
    eager().local_copy(keys, LocalCopy::stale_for_up_to(HOUR))
}
