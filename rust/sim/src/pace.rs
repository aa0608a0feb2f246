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
        let s = &self.speeds;
        let mut ms = 0.0;
        if work.decoding > 0 {
            ms += s.step_ms + s.step_ms_per_seq * work.decoding as f64;
            ms += s.step_ms_per_ktoken * work.context as f64 / 1024.0;
        }
        if s.prefill_tok_s > 0.0 {
            let attention = if s.prefill_halves_at > 0.0 {
                work.prefill_depth / s.prefill_halves_at
            } else {
                0.0
            };
            ms += 1e3 * (work.prefill_tokens as f64 + attention) / s.prefill_tok_s;
        }
        (ms * self.noise_factor() * 1e6) as i64
    }

    /// Log-normal with a mean of 1, so that noise leaves the true rate as it is.
    fn noise_factor(&mut self) -> f64 {
        let Speeds {
            noise,
            noise_correlation: kept,
            ..
        } = self.speeds;
        let normal = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * self.random.f64()).cos();
        self.wobble = kept * self.wobble + (1.0 - kept * kept).sqrt() * normal;
        (noise * self.wobble - noise * noise / 2.0).exp()
    }
}
