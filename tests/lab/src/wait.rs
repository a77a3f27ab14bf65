//! Waiting for conditions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(90);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every wait unwind quietly, so that Ctrl-C stops servers and removes their files.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Retries until `attempt` succeeds. On failure, shows its last error.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        if is_interrupted() {
            std::panic::resume_unwind(Box::new("interrupted"));
        }
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(began.elapsed() < GIVE_UP_AFTER, "gave up waiting for {what}\n{last}"),
        }
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()).ok_or_else(String::new));
}
