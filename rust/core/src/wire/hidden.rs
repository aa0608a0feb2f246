//! Reasoning that a server counts and never streams. It was made before the first chunk, or
//! while a summary of it came.

use crate::wire::ledger::Entry;
use crate::wire::observed::Observed;
use crate::wire::spread;

/// Streamed reasoning is a summary if it has under this share of the text that its count would fill.
const SUMMARY_TEXT_SHARE: f64 = 0.6;
/// Fewer chunks of an answer do not show its pace.
const TELLING_CHUNKS: usize = 8;

pub struct Reasoning {
    /// As the usage has it.
    pub tokens: i32,
    /// The length of what was streamed of it, and of the reply's other text.
    pub bytes: i64,
    pub other_bytes: i64,
}

impl Reasoning {
    /// How many of the reply's `total` tokens never came. A summary may have come in their place.
    pub fn unsent(&self, total: i64) -> i32 {
        let tokens = i64::from(self.tokens);
        // A token has at least one byte.
        if tokens <= self.bytes || tokens > total {
            return 0;
        }
        let in_summary = (self.bytes * (total - tokens)).checked_div(self.other_bytes);
        (tokens - in_summary.unwrap_or(self.bytes).min(self.bytes)) as i32
    }

    /// The hidden tokens and the chunks' shares, for a reply that opens with a summary.
    ///
    /// The summary's time is given as much of the reasoning as fits at the answer's pace.
    pub fn under_summary(&self, total: i64, chunks: &[Entry]) -> Option<(i32, Vec<i32>)> {
        let tokens = i64::from(self.tokens);
        let answer_tokens = total - tokens;
        let mut bytes = 0;
        let last_of_summary = chunks.iter().position(|chunk| {
            bytes += i64::from(chunk.bytes);
            bytes == self.bytes
        })?;
        let (summary, answer) = chunks.split_at(last_of_summary + 1);
        let full_text = tokens as f64 * self.other_bytes as f64 / answer_tokens as f64;
        let is_summary = tokens > summary.len() as i64 + spread::UNSEEN_TOKENS
            && (self.bytes as f64) < SUMMARY_TEXT_SHARE * full_text;
        if !is_summary || answer.len() < TELLING_CHUNKS || answer_tokens < answer.len() as i64 {
            return None;
        }

        let answer_bytes: Vec<u32> = answer.iter().map(|chunk| chunk.bytes).collect();
        let answer_shares = spread::by_text(answer_tokens, &answer_bytes);
        let opening = i64::from(answer_shares[0]);
        let answer_ns = answer[answer.len() - 1].ns - answer[0].ns;
        let token_ns = (answer_ns / (answer_tokens - opening)).max(1);
        // The waits for each chunk after the first, up to the one that opens the answer.
        let waits_us: Vec<u32> = chunks[..=summary.len()]
            .windows(2)
            .map(|pair| ((pair[1].ns - pair[0].ns) / 1000).clamp(1, u32::MAX.into()) as u32)
            .collect();
        let most = tokens + opening - 1;
        let timed = ((answer[0].ns - summary[0].ns) / token_ns).clamp(waits_us.len() as i64, most);
        let timed_shares = spread::in_proportion(timed, &waits_us);
        let shares = [&[1], &timed_shares[..], &answer_shares[1..]].concat();
        Some(((most - timed) as i32, shares))
    }

    /// Where a running count jumps by the unsent reasoning, moves that to the first chunk.
    pub fn move_from_jump(&self, seen: &mut Observed) {
        let unsent = self.unsent(seen.output_tokens);
        if unsent == 0 {
            return;
        }
        let mut shares = seen.chunk_tokens.clone();
        // Without a jump, the count rose as the reasoning was made, which gave each token a time.
        let Some(jump) = shares.iter_mut().max().filter(|jump| **jump > unsent / 2) else {
            return;
        };
        let hidden = unsent.min(*jump);
        *jump -= hidden;
        put_in_first_chunk(hidden, shares, seen);
    }
}

/// `shares` are the chunks' other tokens.
pub fn put_in_first_chunk(hidden: i32, mut shares: Vec<i32>, seen: &mut Observed) {
    if let (1.., Some(first)) = (hidden, shares.first_mut()) {
        *first += hidden;
        seen.hidden_tokens = Some(hidden);
    }
    seen.set_chunk_tokens(shares);
}
