//! The simulator's settings. Their defaults and meanings are with the flags of `llmload sim`.

use std::path::PathBuf;

use serde::Deserialize;

use crate::faults::FaultPlan;
use crate::pace::Speeds;

#[derive(Deserialize)]
pub struct Config {
    pub port: u16,
    pub model: String,
    pub api_key: Option<String>,
    pub context_limit: usize,
    pub first_token_ms: f64,
    pub send_log: Option<PathBuf>,
    /// A certificate chain and its key, in PEM.
    pub tls: Option<(String, String)>,
    #[serde(flatten)]
    pub capacity: Capacity,
    #[serde(flatten)]
    pub speeds: Speeds,
    #[serde(flatten)]
    pub fault_plan: FaultPlan,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Capacity {
    pub kv_tokens: usize,
    pub block_size: usize,
    pub max_seqs: usize,
    pub prefix_cache: bool,
    /// The most prompt tokens that one step computes.
    pub batch_tokens: usize,
    pub tokens_per_step: usize,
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
