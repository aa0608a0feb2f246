//! How much of a reply's ending repeats itself, so that the text need not be kept.

use crate::prefetch::prefetch_end;

/// Long enough to hold a looping paragraph twice.
const TAIL_BYTES: usize = 2048;
/// Three or four words: prose rarely repeats a run this long.
const PHRASE_BYTES: usize = 16;
/// Four slots for each phrase of a tail, so that a free one is always near.
const SLOT_BITS: u32 = 13;
const SLOTS: usize = 1 << SLOT_BITS;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn prefetch(&self) {
        prefetch_end(&self.0);
    }

    #[inline]
    pub fn push(&mut self, text: &[u8]) {
        let text = ending(text);
        if self.0.len() + text.len() > 2 * TAIL_BYTES {
            self.0.drain(..self.0.len() - TAIL_BYTES);
        }
        self.0.extend_from_slice(text);
    }

    /// The share of phrases that appeared earlier in the tail: near 0 for prose, near 1 for a loop.
    pub fn score(&self) -> Option<f32> {
        let tail = ending(&self.0);
        if tail.len() < 3 * PHRASE_BYTES {
            return None;
        }
        let phrases = tail.windows(PHRASE_BYTES);
        let total = phrases.len();
        let mut seen = PhraseSet([0; SLOTS]);
        let repeats = phrases.filter(|phrase| !seen.insert(phrase)).count();
        Some(repeats as f32 / total as f32)
    }
}

fn ending(text: &[u8]) -> &[u8] {
    &text[text.len().saturating_sub(TAIL_BYTES)..]
}

/// A hash table that keeps a 16-bit mark of each phrase. 0 is a free slot.
struct PhraseSet([u16; SLOTS]);

impl PhraseSet {
    /// Returns whether the phrase is new.
    fn insert(&mut self, phrase: &[u8]) -> bool {
        let hash = hash(phrase);
        let mut slot = (hash >> (u64::BITS - SLOT_BITS)) as usize;
        let mark = (hash >> (u64::BITS - SLOT_BITS - u16::BITS)) as u16 | 1;
        while self.0[slot] != 0 && self.0[slot] != mark {
            slot = (slot + 1) % SLOTS;
        }
        std::mem::replace(&mut self.0[slot], mark) != mark
    }
}

fn hash(phrase: &[u8]) -> u64 {
    let bits = u128::from_le_bytes(phrase.try_into().expect("a phrase is 16 bytes"));
    let mix = |half: u64| (half ^ (half >> 32)).wrapping_mul(GOLDEN_RATIO);
    mix(mix(bits as u64) ^ (bits >> 64) as u64)
}
