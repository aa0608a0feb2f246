//! How long a step takes.

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
pub struct Speeds {
    pub step_ms: f64,
    pub step_ms_per_seq: f64,
    pub step_ms_per_ktoken: f64,
    /// 0 makes prefill free.
    pub prefill_tok_s: f64,
    /// A prompt token this far in costs twice the first. 0 makes them all cost the same.
    pub prefill_halves_at: f64,
    pub noise: f64,
    pub noise_correlation: f64,
    pub seed: u64,
}

impl Speeds {
    pub fn decode_is_free(&self) -> bool {
        self.step_ms + self.step_ms_per_seq + self.step_ms_per_ktoken == 0.0
    }

    pub fn noise_free_ns(&self, work: Work) -> f64 {
        (self.decode_ms(work) + self.prefill_ms(work)) * 1e6
    }

    fn decode_ms(&self, work: Work) -> f64 {
        if work.decoding == 0 {
            return 0.0;
        }
        let batch_ms = self.step_ms_per_seq * work.decoding as f64;
        let context_ms = self.step_ms_per_ktoken * work.context as f64 / 1024.0;
        self.step_ms + batch_ms + context_ms
    }

    fn prefill_ms(&self, work: Work) -> f64 {
        if self.prefill_tok_s <= 0.0 {
            return 0.0;
        }
        let mut cost_in_tokens = work.prefill_tokens as f64;
        if self.prefill_halves_at > 0.0 {
            cost_in_tokens += work.prefill_depth / self.prefill_halves_at;
        }
        1e3 * cost_in_tokens / self.prefill_tok_s
    }
}

/// What one step does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub decoding: usize,
    /// The tokens that the decoding sequences attend to.
    pub context: usize,
    pub prefill_tokens: usize,
    /// The sum of those tokens' positions in their prompts.
    pub prefill_depth: f64,
}

pub struct Pace {
    speeds: Speeds,
    random: fastrand::Rng,
    /// A first-order autoregressive process of variance 1.
    wobble: f64,
}

impl Pace {
    pub fn new(speeds: Speeds) -> Self {
        Self {
            speeds,
            random: fastrand::Rng::with_seed(speeds.seed),
            wobble: 0.0,
        }
    }

    pub fn step_ns(&mut self, work: Work) -> i64 {
        (self.speeds.noise_free_ns(work) * self.noise_factor()) as i64
    }

    /// Log-normal with a mean of 1, so that noise leaves the true rate as it is.
    fn noise_factor(&mut self) -> f64 {
        let noise = self.speeds.noise;
        let kept = self.speeds.noise_correlation;
        let fresh = (1.0 - kept * kept).sqrt() * self.standard_normal();
        self.wobble = kept * self.wobble + fresh;
        (noise * self.wobble - noise * noise / 2.0).exp()
    }

    /// The Box-Muller transform.
    fn standard_normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt();
        let angle = std::f64::consts::TAU * self.random.f64();
        radius * angle.cos()
    }
}
