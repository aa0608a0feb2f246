//! Reasoning that a server counts and never streams. It was made before the first chunk.

use crate::wire::observed::Observed;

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
