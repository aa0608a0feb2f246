//! The runs of a message's letters that also occur in other texts, which may be very long.

use std::collections::HashMap;
use std::ops::Range;

/// Texts are compared by their grams: every stretch of this many bytes.
pub const GRAM_BYTES: usize = 12;
const FILTER_BITS: u32 = 18;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

pub struct SharedRuns<'a> {
    /// The message's grams that no text has matched yet, and where each starts.
    unmatched: HashMap<&'a [u8], Vec<usize>>,
    /// How many of those have each hash. Nearly every gram of a text stops at a zero here.
    filter: Vec<u16>,
    /// For each gram of the message, in order, whether a text has it too.
    shared: Vec<bool>,
}

impl<'a> SharedRuns<'a> {
    pub fn new(letters: &'a [u8]) -> Self {
        let mut unmatched: HashMap<_, Vec<_>> = HashMap::new();
        for (start, gram) in letters.windows(GRAM_BYTES).enumerate() {
            unmatched.entry(gram).or_default().push(start);
        }
        let mut filter = vec![0; 1 << FILTER_BITS];
        for gram in unmatched.keys() {
            filter[hash(gram)] += 1;
        }
        Self {
            unmatched,
            filter,
            shared: vec![false; letters.len()],
        }
    }

    pub fn compare_with(&mut self, text: &[u8]) {
        for gram in text.windows(GRAM_BYTES) {
            let slot = hash(gram);
            if self.filter[slot] > 0
                && let Some(starts) = self.unmatched.remove(gram)
            {
                self.filter[slot] -= 1;
                for start in starts {
                    self.shared[start] = true;
                }
            }
        }
    }

    /// Each longest stretch of the message in which every gram is shared.
    pub fn found(&self) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        let mut start = 0;
        for grams in self.shared.chunk_by(|one, next| one == next) {
            if grams[0] {
                let last_gram = start + grams.len() - 1;
                runs.push(start..last_gram + GRAM_BYTES);
            }
            start += grams.len();
        }
        runs
    }
}

fn hash(gram: &[u8]) -> usize {
    let eight_bytes = |bytes: Option<&[u8; 8]>| u64::from_le_bytes(*bytes.expect("a whole gram"));
    let front = eight_bytes(gram.first_chunk()).wrapping_mul(GOLDEN_RATIO);
    let both = (front ^ eight_bytes(gram.last_chunk())).wrapping_mul(GOLDEN_RATIO);
    (both >> (u64::BITS - FILTER_BITS)) as usize
}
