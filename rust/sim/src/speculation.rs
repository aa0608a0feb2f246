//! How many tokens a decode step gives one sequence.

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
pub struct Speculation {
    pub tokens_per_step: usize,
    /// The chance that a drafted token is accepted, if all before it in its step were.
    pub acceptance: f64,
    /// With this many other sequences in the batch, that chance has halved. 0 is never.
    pub acceptance_halves_at: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gain {
    pub tokens: usize,
    /// What `tokens` is on average.
    pub expected: f64,
}

impl Gain {
    pub fn certain(tokens: usize) -> Self {
        Self {
            tokens,
            expected: tokens as f64,
        }
    }
}

impl Speculation {
    pub fn chance_among(&self, sequences: usize) -> f64 {
        if self.acceptance_halves_at <= 0.0 {
            return self.acceptance;
        }
        self.acceptance / (1.0 + (sequences - 1) as f64 / self.acceptance_halves_at)
    }

    /// Of one step. Its first token is certain, and it gives no more than `most`.
    pub fn gain(&self, chance: f64, most: usize, random: &mut fastrand::Rng) -> Gain {
        let drafts = self.tokens_per_step.min(most) - 1;
        let accepted = (0..drafts).take_while(|_| random.f64() < chance).count();
        Gain {
            tokens: 1 + accepted,
            expected: (0..=drafts).map(|place| chance.powi(place as i32)).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acceptance_falls_under_load_and_gains_have_their_expected_mean() {
        let speculation = Speculation {
            tokens_per_step: 3,
            acceptance: 1.0,
            acceptance_halves_at: 7.0,
        };
        let mut random = fastrand::Rng::with_seed(1);
        let chance = speculation.chance_among(8);
        let gains = Vec::from_iter((0..10_000).map(|_| speculation.gain(chance, 9, &mut random)));
        let tokens: usize = gains.iter().map(|gain| gain.tokens).sum();
        assert_eq!(gains[0].expected, 1.75);
        assert!(tokens.abs_diff(17_500) < 300, "{tokens}");
        assert_eq!(speculation.gain(1.0, 2, &mut random), Gain::certain(2));
    }
}
