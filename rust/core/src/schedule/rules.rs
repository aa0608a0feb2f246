//! The schedule's decisions, as functions of times and counts. They read no clock.

use std::time::Duration;

use crate::load::Load;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const MAX_RETRY_AFTER_S: f64 = 30.0;

/// The limits of a [`Load`], which describes them.
#[derive(Clone, Copy, Debug)]
pub struct StopRule {
    warmup_ns: i64,
    send_for_ns: Option<i64>,
    min_requests: i64,
    max_requests: Option<i64>,
}

impl StopRule {
    pub fn of(load: &Load) -> Self {
        Self {
            warmup_ns: load.warmup_ns,
            send_for_ns: load.send_for_ns,
            min_requests: load.min_requests,
            max_requests: load.max_requests,
        }
    }

    /// Whether a request that can start `elapsed_ns` into the load is wanted. Past the warm-up,
    /// `count` is called: it counts this request, and returns how many came before.
    pub fn admits(self, elapsed_ns: i64, count: impl FnOnce() -> i64) -> bool {
        let since_warmup_ns = elapsed_ns.saturating_sub(self.warmup_ns);
        if since_warmup_ns < 0 {
            return true;
        }
        self.wants_another(since_warmup_ns, count())
    }

    /// Whether no request will be wanted from `elapsed_ns` on, with this many counted.
    pub fn is_spent(self, elapsed_ns: i64, counted: i64) -> bool {
        let since_warmup_ns = elapsed_ns.saturating_sub(self.warmup_ns);
        since_warmup_ns >= 0 && !self.wants_another(since_warmup_ns, counted)
    }

    pub fn without_minimum(self) -> Self {
        Self {
            min_requests: 0,
            ..self
        }
    }

    /// How far into the load its time is up.
    pub fn end_ns(self) -> Option<i64> {
        Some(self.warmup_ns.saturating_add(self.send_for_ns?))
    }

    fn wants_another(self, since_warmup_ns: i64, earlier: i64) -> bool {
        let in_time = self.send_for_ns.is_none_or(|limit| since_warmup_ns < limit);
        let too_few = earlier < self.min_requests;
        let too_many = self.max_requests.is_some_and(|limit| earlier >= limit);
        (in_time || too_few) && !too_many
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub ns: i64,
    /// How long past that time it had to wait for a free stream.
    pub held_ns: i64,
}

impl Due {
    /// A job is due at its offset, or else once its stream is free. Only a cap on streams holds it.
    pub fn of_job(
        start_ns: i64,
        offset_ns: Option<i64>,
        free_since_ns: i64,
        streams_are_capped: bool,
    ) -> Self {
        let ns = offset_ns.map_or(free_since_ns, |offset| start_ns.saturating_add(offset));
        let waited_ns = free_since_ns.saturating_sub(ns).max(0);
        let held_ns = if streams_are_capped { waited_ns } else { 0 };
        Self { ns, held_ns }
    }

    /// A later turn keeps its conversation's stream, so nothing holds it.
    pub fn of_later_turn(now_ns: i64, think_ns: i64) -> Self {
        Self {
            ns: now_ns.saturating_add(think_ns),
            held_ns: 0,
        }
    }

    /// In a closed loop, a job with no offset comes after its own first pause.
    pub fn after_pause(self, pause_ns: i64) -> Self {
        Self::of_later_turn(self.ns, pause_ns)
    }

    pub fn earliest_start_ns(self) -> i64 {
        self.ns.saturating_add(self.held_ns)
    }
}

/// One stream's pauses after failures, which keep a closed loop from hammering a server.
#[derive(Default)]
pub struct BackOff {
    failures_in_a_row: u32,
}

impl BackOff {
    pub fn note_success(&mut self) {
        self.failures_in_a_row = 0;
    }

    /// Counts a failure, and returns the pause that follows it.
    pub fn note_failure(&mut self, retry_after_s: Option<f64>) -> Duration {
        let factor = 2u32.saturating_pow(self.failures_in_a_row);
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let ours = FIRST_PAUSE.saturating_mul(factor).min(MAX_PAUSE);
        let asked_s = retry_after_s
            .filter(|seconds| seconds.is_finite())
            .unwrap_or(0.0);
        let asked = Duration::from_secs_f64(asked_s.clamp(0.0, MAX_RETRY_AFTER_S));
        ours.max(asked)
    }
}

/// The time for a close to reach us, beyond the network's part, where both ends are busy.
const RACE_ALLOWANCE_NS: i64 = 50_000_000;

/// Whether a reused connection closed so soon after a request that the server had closed it as
/// idle, and never worked on the request.
pub fn is_keep_alive_race(closed_after_ns: i64, round_trip_ns: i64) -> bool {
    closed_after_ns <= 2 * round_trip_ns + RACE_ALLOWANCE_NS
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: i64 = i64::MAX;

    /// Offers a request every 10 ns from 0, and counts those sent before the first refusal.
    fn sent_of_100(rule: StopRule) -> usize {
        let mut counted = 0;
        let mut count = || {
            counted += 1;
            counted - 1
        };
        let times = (0..100).map(|number| number * 10);
        times.take_while(|&ns| rule.admits(ns, &mut count)).count()
    }

    #[test]
    fn the_stop_rule_weighs_warm_up_time_and_counts() {
        let cases = [
            ("no limit", 0, None, 0, None, 100),
            ("the end is outside", 0, Some(50), 0, None, 5),
            ("just inside the end", 0, Some(51), 0, None, 6),
            ("no time", 0, Some(0), 0, None, 0),
            ("no requests", 0, None, 0, Some(0), 0),
            ("a count", 0, None, 0, Some(7), 7),
            ("the count comes first", 0, Some(500), 0, Some(7), 7),
            ("the minimum outlasts the time", 0, Some(20), 6, None, 6),
            ("the time outlasts the minimum", 0, Some(90), 6, None, 9),
            ("the maximum beats the minimum", 0, Some(20), 6, Some(4), 4),
            ("warm-up takes no time", 30, Some(50), 0, None, 8),
            ("warm-up takes no count", 30, None, 0, Some(2), 5),
            ("warm-up is not the minimum", 30, Some(0), 2, None, 5),
            ("warm-up alone", 30, None, 0, Some(0), 3),
            ("endless warm-up", MAX, Some(0), 0, Some(0), 100),
            ("the largest limits", 30, Some(MAX), MAX, Some(MAX), 100),
            ("the smallest warm-up", i64::MIN, Some(50), 0, None, 0),
        ];
        for (name, warmup_ns, send_for_ns, min_requests, max_requests, expected) in cases {
            let rule = StopRule {
                warmup_ns,
                send_for_ns,
                min_requests,
                max_requests,
            };
            assert_eq!(sent_of_100(rule), expected, "{name}");
        }
    }

    #[test]
    fn a_rule_is_spent_only_once_both_its_time_and_its_least_count_are() {
        let rule = StopRule {
            warmup_ns: 10,
            send_for_ns: Some(50),
            min_requests: 3,
            max_requests: Some(8),
        };
        assert_eq!(rule.end_ns(), Some(60));
        let cases = [
            (9, 8, false),
            (59, 7, false),
            (20, 8, true),
            (60, 2, false),
            (60, 3, true),
        ];
        for (elapsed_ns, counted, is_spent) in cases {
            assert_eq!(rule.is_spent(elapsed_ns, counted), is_spent, "{elapsed_ns}");
        }
    }

    #[test]
    fn a_job_is_due_at_its_offset_and_held_only_by_a_cap() {
        let start_ns = 1000;
        let cases = [
            ("closed loop", None, 1500, true, 1500, 0),
            ("at the start", Some(0), 1000, true, 1000, 0),
            ("the stream was free", Some(200), 1100, true, 1200, 0),
            ("the stream was busy", Some(200), 1500, true, 1200, 300),
            ("another could be opened", Some(200), 1500, false, 1200, 0),
            ("never", Some(MAX), 1500, true, MAX, 0),
            ("long ago", Some(i64::MIN), 1500, true, i64::MIN + 1000, MAX),
        ];
        for (name, offset_ns, free_since_ns, capped, ns, held_ns) in cases {
            let due = Due::of_job(start_ns, offset_ns, free_since_ns, capped);
            assert_eq!(due, Due { ns, held_ns }, "{name}");
        }
    }

    #[test]
    fn a_held_job_can_start_when_its_stream_is_free() {
        let due = Due::of_job(1000, Some(200), 1500, true);
        assert_eq!(due.earliest_start_ns(), 1500);
    }

    #[test]
    fn a_later_turn_is_due_after_its_think_time() {
        for (think_ns, ns) in [(0, 1000), (250, 1250), (MAX, MAX)] {
            assert_eq!(Due::of_later_turn(1000, think_ns), Due { ns, held_ns: 0 });
        }
    }

    #[test]
    fn pauses_double_to_a_cap_until_a_success() {
        let mut back_off = BackOff::default();
        for expected_ms in [100, 200, 400, 800, 1600, 2000, 2000] {
            assert_eq!(back_off.note_failure(None).as_millis(), expected_ms);
        }
        back_off.note_success();
        assert_eq!(back_off.note_failure(None), FIRST_PAUSE);
    }

    #[test]
    fn retry_after_can_only_lengthen_a_pause_and_is_capped() {
        let cases = [
            (0, 5.0, 5000),
            (0, 0.5, 500),
            (0, 0.0, 100),
            (9, 1.0, 2000),
            (0, 3600.0, 30_000),
            (0, f64::MAX, 30_000),
            (0, -1.0, 100),
            (0, f64::NAN, 100),
            (0, f64::INFINITY, 100),
            (u32::MAX, 0.0, 2000),
        ];
        for (failures_in_a_row, asked_s, expected_ms) in cases {
            let pause = BackOff { failures_in_a_row }.note_failure(Some(asked_s));
            assert_eq!(pause.as_millis(), expected_ms, "Retry-After: {asked_s}");
        }
    }

    #[test]
    fn only_a_close_within_two_round_trips_and_50_ms_is_the_keep_alive_race() {
        let is_race = |closed_ms: i64, trip_ms: i64| {
            is_keep_alive_race(closed_ms * 1_000_000, trip_ms * 1_000_000)
        };
        assert!(is_race(50, 0));
        assert!(!is_race(51, 0));
        assert!(is_race(350, 150));
        assert!(!is_race(500, 150));
    }
}
