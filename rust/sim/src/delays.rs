//! The time that faults add to the engine's steps.

use crate::faults::engine::Engine;
use crate::pace::Work;

const MS: i64 = 1_000_000;
const PAUSE_EVERY_NS: i64 = 1000 * MS;
/// After this long with no decoding, a rate that climbs starts low again.
const REST_NS: i64 = 50 * MS;

pub struct Delays {
    faults: Engine,
    freeze_at_step: u64,
    decode_steps: u64,
    climbing_since_ns: i64,
    last_decode_ns: i64,
}

impl Delays {
    pub fn new(faults: Engine, freeze_at_step: u64) -> Self {
        Self {
            faults,
            freeze_at_step,
            decode_steps: 0,
            climbing_since_ns: 0,
            last_decode_ns: i64::MIN / 2,
        }
    }

    /// What is added to a step that starts then, and would take `step_ns`.
    pub fn added_ns(&mut self, start_ns: i64, step_ns: i64, work: Work) -> i64 {
        let mut added_ns = 0;
        if work.decoding > 0 {
            self.decode_steps += 1;
            added_ns += self.climb_ns(start_ns, step_ns);
            if self.decode_steps == self.freeze_at_step {
                added_ns += self.faults.freeze.unwrap_or(0) * MS;
            }
        }
        if start_ns / PAUSE_EVERY_NS != (start_ns + step_ns + added_ns) / PAUSE_EVERY_NS {
            added_ns += self.faults.pauses.unwrap_or(0) * MS;
        }
        if work.decoding > 0 {
            self.last_decode_ns = start_ns + step_ns + added_ns;
        }
        added_ns
    }

    /// Steps take twice their time at first, and their own once the climb is over.
    fn climb_ns(&mut self, start_ns: i64, step_ns: i64) -> i64 {
        let Some(climb_ms) = self.faults.climb.filter(|&ms| ms > 0) else {
            return 0;
        };
        if start_ns - self.last_decode_ns > REST_NS {
            self.climbing_since_ns = start_ns;
        }
        let progress = (start_ns - self.climbing_since_ns) as f64 / (climb_ms * MS) as f64;
        (step_ns as f64 * (1.0 - progress).max(0.0)) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is added to each step of 10 ms, over `seconds`.
    fn added_ms(faults: Engine, seconds: i64) -> Vec<i64> {
        let mut delays = Delays::new(faults, 5);
        let work = Work {
            decoding: 1,
            ..Work::default()
        };
        let mut now_ns = 0;
        let mut added = Vec::new();
        while now_ns < seconds * 1000 * MS {
            let added_ns = delays.added_ns(now_ns, 10 * MS, work);
            now_ns += 10 * MS + added_ns;
            added.push(added_ns / MS);
        }
        added
    }

    #[test]
    fn a_pause_comes_every_second_and_a_freeze_once() {
        let faults = Engine {
            pauses: Some(300),
            freeze: Some(200),
            ..Engine::default()
        };
        let mut added = added_ms(faults, 3);
        added.retain(|&ms| ms > 0);
        assert_eq!(added, [200, 300, 300, 300]);
    }

    #[test]
    fn a_climb_starts_at_half_speed_and_ends() {
        let faults = Engine {
            climb: Some(1000),
            ..Engine::default()
        };
        let added = added_ms(faults, 2);
        assert_eq!(added[0], 10);
        assert!(added.is_sorted_by(|earlier, later| earlier >= later));
        assert_eq!(added[added.len() - 90], 0);
    }
}
