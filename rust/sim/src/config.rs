//! The simulator's settings. Their defaults and meanings are with the flags of `llmload sim`.

use std::path::PathBuf;

use serde::Deserialize;

use crate::faults::FaultPlan;
use crate::pace::Speeds;
use crate::speculation::Speculation;

#[derive(Deserialize)]
pub struct Config {
    pub host: std::net::Ipv4Addr,
    pub port: u16,
    pub model: String,
    pub api_key: Option<String>,
    pub context_limit: usize,
    pub first_token_ms: f64,
    pub dimensions: usize,
    pub send_log: Option<PathBuf>,
    pub truth_log: Option<PathBuf>,
    pub replicas: usize,
    pub balance: Balance,
    /// In each replica.
    pub ranks: usize,
    pub freeze_at_step: u64,
    /// A certificate chain and its key, in PEM.
    pub tls: Option<(String, String)>,
    #[serde(flatten)]
    pub capacity: Capacity,
    #[serde(flatten)]
    pub speeds: Speeds,
    #[serde(flatten)]
    pub speculation: Speculation,
    #[serde(flatten)]
    pub fault_plan: FaultPlan,
}

impl Config {
    /// The most tokens of a prompt and its reply that an idle engine takes.
    pub fn longest_request(&self) -> usize {
        match self.window_blocks() {
            Some(blocks) if blocks < self.capacity.blocks() => self.context_limit,
            _ => self.context_limit.min(self.capacity.usable_tokens()),
        }
    }

    /// The blocks of a sliding window.
    pub fn window_blocks(&self) -> Option<usize> {
        let tokens = self.fault_plan.faults.engine.sliding_window?;
        Some(tokens.div_ceil(self.capacity.block_size))
    }
}

/// What the replicas take in turn.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Balance {
    Request,
    Connection,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Capacity {
    pub kv_tokens: usize,
    pub block_size: usize,
    pub max_seqs: usize,
    pub prefix_cache: bool,
    /// The most prompt tokens that one step computes.
    pub batch_tokens: usize,
}

impl Capacity {
    pub fn blocks(&self) -> usize {
        self.kv_tokens / self.block_size
    }

    /// `kv_tokens`, rounded down to whole blocks.
    pub fn usable_tokens(&self) -> usize {
        self.blocks() * self.block_size
    }
}
