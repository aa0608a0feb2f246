//! A picture with a photograph's statistics: wide patches of colour, ever finer detail, and grain.
//!
//! A flat picture would be a few kilobytes, and cost a server nothing to receive and decode.

use crate::random::Random;

const CHANNELS: usize = 3;
const MID_GREY: f32 = 128.0;
/// The widest patches: how many cross the picture, and how far they stray from grey.
const PATCHES_ACROSS: usize = 3;
const COLOUR_LEVELS: f32 = 55.0;
/// Detail of light and shade: its size in pixels, and its strength.
const DETAILS: [(usize, f32); 4] = [(96, 30.0), (24, 18.0), (8, 12.0), (3, 8.0)];
const GRAIN_LEVELS: f32 = 8.0;

pub struct Scene {
    /// Red, green and blue, row after row.
    levels: Vec<f32>,
}

/// A number from -1 to 1.
fn deviation(random: &mut Random) -> f32 {
    const STEPS: usize = 1 << 16;
    random.below(2 * STEPS) as f32 / STEPS as f32 - 1.0
}

/// Gives `add` each pixel's number, with a value that changes smoothly over `size` pixels.
fn smooth_noise(
    (width, height): (usize, usize),
    size: usize,
    random: &mut Random,
    mut add: impl FnMut(usize, f32),
) {
    let between = |from: f32, to: f32, step: usize| from + (to - from) * step as f32 / size as f32;
    let mut new_row = || -> Vec<f32> {
        let knots: Vec<_> = (0..width / size + 2).map(|_| deviation(random)).collect();
        let value_at = |x: usize| between(knots[x / size], knots[x / size + 1], x % size);
        (0..width).map(value_at).collect()
    };
    let mut above = Vec::new();
    let mut below = new_row();
    for y in 0..height {
        if y % size == 0 {
            above = std::mem::replace(&mut below, new_row());
        }
        for (x, (&from, &to)) in above.iter().zip(&below).enumerate() {
            add(y * width + x, between(from, to, y % size));
        }
    }
}

impl Scene {
    pub fn new(width: usize, height: usize, random: &mut Random) -> Self {
        let mut levels = vec![MID_GREY; width * height * CHANNELS];
        let patch_size = width.max(height) / PATCHES_ACROSS;
        for channel in 0..CHANNELS {
            smooth_noise((width, height), patch_size, random, |pixel, value| {
                levels[pixel * CHANNELS + channel] += COLOUR_LEVELS * value;
            });
        }
        for (size, strength) in DETAILS {
            smooth_noise((width, height), size, random, |pixel, value| {
                for level in &mut levels[pixel * CHANNELS..][..CHANNELS] {
                    *level += strength * value;
                }
            });
        }
        Self { levels }
    }

    /// Its pixels, with fresh grain. Each take is also a shade lighter than the one before, so that
    /// they still differ once a server has scaled them down.
    pub fn take(&self, number: u8, random: &mut Random) -> Vec<u8> {
        let with_grain = |&pixel: &[f32; CHANNELS]| {
            let change = GRAIN_LEVELS * deviation(random) + 2.0 * f32::from(number);
            pixel.map(|level| (level + change) as u8)
        };
        let (pixels, _) = self.levels.as_chunks();
        pixels.iter().flat_map(with_grain).collect()
    }
}
