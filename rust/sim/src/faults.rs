//! The ways in which the simulator can misbehave. `llmload sim --help` describes each.

pub mod engine;
pub mod gateway;
pub mod wire;

use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct FaultPlan {
    /// Those of a request that is struck, and of the server as a whole. They include the habits.
    pub faults: Faults,
    /// Those of a request that is spared.
    #[serde(default)]
    pub habits: Faults,
    /// Which generation requests misbehave: skip some, then every n-th, up to a count.
    pub fault_after: u64,
    pub fault_every: u64,
    pub fault_count: Option<u64>,
}

impl FaultPlan {
    /// `request` counts from 0.
    pub fn faults_of(&self, request: u64) -> &Faults {
        if self.strikes(request) {
            &self.faults
        } else {
            &self.habits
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
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    pub wire: wire::Wire,
    pub gateway: gateway::Gateway,
    pub engine: engine::Engine,
}
