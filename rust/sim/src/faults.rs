//! The ways in which the simulator can misbehave. `llmload sim --help` describes each.

use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct FaultPlan {
    pub faults: Faults,
    /// Which generation requests misbehave: skip some, then every n-th, up to a count.
    pub fault_after: u64,
    pub fault_every: u64,
    pub fault_count: Option<u64>,
}

impl FaultPlan {
    /// `request` counts from 0.
    pub fn faults_of(&self, request: u64) -> Faults {
        if self.strikes(request) {
            self.faults.clone()
        } else {
            Faults::default()
        }
    }

    fn strikes(&self, request: u64) -> bool {
        let Some(since_first) = request.checked_sub(self.fault_after) else {
            return false;
        };
        let earlier_strikes = since_first / self.fault_every;
        let strikes_are_left = self.fault_count.is_none_or(|most| earlier_strikes < most);
        strikes_are_left && since_first.is_multiple_of(self.fault_every)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Faults {
    // Legal but unusual replies.
    pub pings: bool,
    pub no_space: bool,
    pub crlf: bool,
    pub cr: bool,
    pub empty_chunks: bool,
    pub long_line: Option<usize>,
    pub text_plain: bool,
    pub early_role: bool,
    pub reasoning: Option<usize>,
    pub reasoning_content: Option<usize>,
    pub tool_calls: bool,
    pub no_usage: bool,
    pub final_usage: bool,
    pub no_done: bool,
    // Failures.
    pub status: Option<u16>,
    pub json_body: bool,
    pub html: bool,
    pub empty_body: bool,
    pub stream_error: Option<usize>,
    pub cut: Option<usize>,
    pub hang: Option<usize>,
    pub die: bool,
    pub endless_line: bool,
    pub reject_field: Option<String>,
    // Wrong numbers in the making.
    pub silent: Option<usize>,
    pub parser: Option<usize>,
    pub buffer: Option<usize>,
    pub early_stop: Option<usize>,
    pub looping: bool,
    pub truncate: Option<usize>,
    pub always_cached: bool,
    pub slow: Option<usize>,
    // The server as a whole.
    pub foreign: Option<usize>,
    pub endless_metrics: bool,
    pub generic: bool,
    pub second_model: bool,
}
