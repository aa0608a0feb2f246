//! One clock for the process: Unix nanoseconds at its start, monotonic from there.

mod skew;

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A larger disagreement with the wall clock is a jump, or a pause between the two readings.
const JUMP_NS: i64 = 200_000;
const READING_ATTEMPTS: usize = 5;

static ANCHOR: LazyLock<Reading> = LazyLock::new(read_both_clocks);
static STAMPS_AHEAD_NS: LazyLock<i64> = LazyLock::new(|| skew::stamps_ahead_ns(wall_ns));

/// The time of one read from a socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// When the bytes arrived, by the best clock there is.
    pub ns: i64,
    /// When we read them.
    pub read_ns: i64,
    pub by_kernel: bool,
}

impl Arrival {
    /// For a read with no stamp.
    pub fn read_at(read_ns: i64) -> Self {
        Self {
            ns: read_ns,
            read_ns,
            by_kernel: false,
        }
    }
}

struct Reading {
    instant: Instant,
    wall_ns: i64,
    took: Duration,
}

fn wall_ns() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |since| since.as_nanos() as i64)
}

/// The tightest of several attempts, as any one may be preempted.
fn read_both_clocks() -> Reading {
    let attempts = (0..READING_ATTEMPTS).map(|_| {
        let instant = Instant::now();
        let wall_ns = wall_ns();
        Reading {
            instant,
            wall_ns,
            took: instant.elapsed(),
        }
    });
    attempts
        .min_by_key(|reading| reading.took)
        .expect("there is an attempt")
}

fn ns_at(instant: Instant) -> i64 {
    let since_anchor = instant.saturating_duration_since(ANCHOR.instant);
    ANCHOR.wall_ns + since_anchor.as_nanos() as i64
}

pub fn now_ns() -> i64 {
    LazyLock::force(&ANCHOR);
    ns_at(Instant::now())
}

/// Does now, while files can still be opened, what the first stamp would need.
pub fn prepare_for_stamps() {
    LazyLock::force(&STAMPS_AHEAD_NS);
}

pub fn until(ns: i64) -> Duration {
    let left_ns = ns.saturating_sub(now_ns());
    Duration::from_nanos(left_ns.max(0) as u64)
}

/// Moves the kernel's wall-clock stamps onto our clock, through jumps of the wall clock.
#[derive(Default, Clone, Copy)]
pub struct StampConverter {
    offset: i64,
    offset_before_jump: i64,
}

impl StampConverter {
    /// Call this after a read, before its stamp is converted.
    pub fn follow_wall_clock(&mut self, now: i64) {
        let disagreement = wall_ns() - now - self.offset;
        if disagreement.abs() > JUMP_NS {
            let reading = read_both_clocks();
            self.observe(reading.wall_ns - ns_at(reading.instant));
        }
    }

    pub fn arrival(&self, stamp: Option<i64>, read_ns: i64) -> Arrival {
        match stamp.and_then(|stamp| self.place(stamp - *STAMPS_AHEAD_NS, read_ns)) {
            Some(ns) => Arrival {
                ns,
                read_ns,
                by_kernel: true,
            },
            None => Arrival::read_at(read_ns),
        }
    }

    fn observe(&mut self, offset: i64) {
        if (offset - self.offset).abs() > JUMP_NS / 2 {
            self.offset_before_jump = self.offset;
            self.offset = offset;
        }
    }

    /// A stamp may date from either side of a jump. The latest reading not in the future is right.
    fn place(&self, stamp: i64, now: i64) -> Option<i64> {
        let readings = [stamp - self.offset, stamp - self.offset_before_jump];
        readings.into_iter().filter(|&ns| ns <= now).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_of_the_wall_clock_moves_no_stamp() {
        let second = 1_000_000_000;
        let now = 10_000 * second;
        for jump in [3600 * second, -3600 * second, second, -second] {
            let mut converter = StampConverter::default();
            converter.observe(jump);
            let stamped_before = now - 700;
            let stamped_after = now - 300 + jump;
            assert_eq!(converter.place(stamped_before, now), Some(now - 700));
            assert_eq!(converter.place(stamped_after, now), Some(now - 300));
        }
    }
}
