//! What the engine generates, and when.

use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Engine {
    // One request.
    pub die: bool,
    pub early_stop: Option<usize>,
    pub natural_stop: Option<usize>,
    pub looping: bool,
    pub truncate: Option<usize>,
    pub slow: Option<usize>,
    pub stream_interval: Option<usize>,
    // All of them.
    pub foreign: Option<usize>,
    pub pauses: Option<i64>,
    pub freeze: Option<i64>,
    pub climb: Option<i64>,
    pub sliding_window: Option<usize>,
}

impl Engine {
    /// Where the model ends the reply with this seed, whatever length was forced.
    pub fn own_end(&self, seed: u64) -> Option<usize> {
        let around = |mean: usize| fastrand::Rng::with_seed(seed).usize(mean / 2..=mean + mean / 2);
        let ends = [self.early_stop, self.natural_stop.map(around)];
        ends.into_iter().flatten().min()
    }
}
