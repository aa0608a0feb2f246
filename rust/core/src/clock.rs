//! One clock for the process: Unix nanoseconds at its start, monotonic from there.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A disagreement with the wall clock beyond this is a step, or a pause between the two readings.
const STEP_NS: i64 = 200_000;

static ANCHOR: LazyLock<(Instant, i64)> = LazyLock::new(read_both);

fn wall_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// Both clocks at one moment: the tightest of several tries, as any one may be preempted.
fn read_both() -> (Instant, i64) {
    let attempt = |_| {
        let (before, wall) = (Instant::now(), wall_ns());
        (before.elapsed(), before, wall)
    };
    let (_, instant, wall) = (0..5).map(attempt).min().expect("five attempts");
    (instant, wall)
}

fn at(instant: Instant) -> i64 {
    ANCHOR.1 + instant.saturating_duration_since(ANCHOR.0).as_nanos() as i64
}

pub fn now_ns() -> i64 {
    LazyLock::force(&ANCHOR);
    at(Instant::now())
}

pub fn until(ns: i64) -> Duration {
    Duration::from_nanos((ns - now_ns()).max(0) as u64)
}

/// Moves the kernel's wall-clock stamps onto our clock, through steps of the wall clock.
#[derive(Default, Clone, Copy)]
pub struct StampConverter {
    offset: i64,
    offset_before_step: i64,
}

impl StampConverter {
    pub fn convert(&mut self, stamp: i64, now: i64) -> Option<i64> {
        if (wall_ns() - now - self.offset).abs() > STEP_NS {
            let (instant, wall) = read_both();
            self.observe(wall - at(instant));
        }
        self.place(stamp, now)
    }

    fn observe(&mut self, offset: i64) {
        if (offset - self.offset).abs() > STEP_NS / 2 {
            *self = Self { offset, offset_before_step: self.offset };
        }
    }

    /// A stamp may date from either side of a step. The right reading is the latest that is not in the future.
    fn place(&self, stamp: i64, now: i64) -> Option<i64> {
        [stamp - self.offset, stamp - self.offset_before_step].into_iter().filter(|&ns| ns <= now).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wall_clock_step_moves_no_stamp() {
        let second = 1_000_000_000;
        for step in [3600 * second, -3600 * second, second, -second] {
            let mut converter = StampConverter::default();
            converter.observe(step);
            let now = 10_000 * second;
            assert_eq!(converter.place(now - 700, now), Some(now - 700), "stamped before the step");
            assert_eq!(converter.place(now - 300 + step, now), Some(now - 300), "stamped after it");
        }
    }
}
