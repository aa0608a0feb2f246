//! How much of a reply's ending repeats itself, so that the text need not be kept.

use crate::prefetch::prefetch_end;

/// Long enough to hold a looping paragraph twice.
const TAIL_BYTES: usize = 2048;
/// Three or four words: prose rarely repeats a run this long.
const PHRASE_BYTES: usize = 16;

#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn prefetch(&self) {
        prefetch_end(&self.0);
    }

    pub fn push(&mut self, text: &[u8]) {
        let text = &text[text.len().saturating_sub(TAIL_BYTES)..];
        if self.0.len() + text.len() > 2 * TAIL_BYTES {
            self.0.drain(..self.0.len() - TAIL_BYTES);
        }
        self.0.extend_from_slice(text);
    }

    /// The share of phrases that appeared earlier in the tail: near 0 for prose, near 1 for a loop.
    pub fn score(&self) -> Option<f32> {
        let tail = &self.0[self.0.len().saturating_sub(TAIL_BYTES)..];
        if tail.len() < 3 * PHRASE_BYTES {
            return None;
        }
        let mut seen = [0u16; 8192];
        let repeats = tail.windows(PHRASE_BYTES).filter(|phrase| {
            let bits = u128::from_le_bytes((*phrase).try_into().expect("16 bytes"));
            let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let hash = mix(mix(bits as u64) ^ (bits >> 64) as u64);
            let mark = (hash >> 35) as u16 | 1;
            // The table is never more than a quarter full.
            let mut slot = (hash >> 51) as usize;
            while seen[slot] != 0 && seen[slot] != mark {
                slot = (slot + 1) % seen.len();
            }
            std::mem::replace(&mut seen[slot], mark) == mark
        });
        Some(repeats.count() as f32 / (tail.len() - PHRASE_BYTES + 1) as f32)
    }
}
