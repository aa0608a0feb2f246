//! All that is kept of one reply.

use crate::failure::Failure;
use crate::wire::spread;
use crate::wire::text::unescaped;

/// Where a request's token counts came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CountedBy {
    /// The server counted as it went: each chunk's count is exact.
    Running,
    /// The server gave only a total, which is spread over the chunks.
    Total,
    /// The server gave no count, and the user's tokenizer counted the joined text.
    Tokenizer,
    /// The server gave no count: the figures are estimates from the number of chunks.
    #[default]
    Chunks,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub status: Option<u16>,
    pub response_id: Option<String>,
    pub chunk_ns: Vec<i64>,
    pub chunk_tokens: Vec<i32>,
    pub output_tokens: i64,
    /// The part of them that the server calls reasoning, and never streamed.
    pub hidden_tokens: Option<i32>,
    /// The length of its text as it was sent, JSON escapes and all.
    pub text_bytes: i64,
    pub counted_by: CountedBy,
    pub first_answer_ns: Option<i64>,
    pub finish_ns: Option<i64>,
    pub finish_reason: Option<String>,
    pub prompt_tokens: Option<i32>,
    pub cached_tokens: Option<i32>,
    pub repetition: Option<f32>,
    /// The numbers in a vector of embeddings.
    pub dimensions: Option<i32>,
    /// Chunks that were read together with the one before, which took their time.
    pub merged_chunks: i32,
    /// Chunks timed by our own clock, for want of a kernel stamp.
    pub unstamped_chunks: i32,
    /// Its chunks all had one count, which its total showed to be false.
    pub refutes_constant_count: bool,
    /// Only until the record is taken.
    pub uncounted: Option<Uncounted>,
    pub failure: Option<Failure>,
}

/// A reply that waits for a tokenizer.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncounted {
    /// JSON-escaped.
    pub text: Vec<u8>,
    pub chunk_bytes: Vec<u32>,
}

impl Observed {
    /// Counts the reply with `count`, if it waits for that, and lets go of its text.
    pub fn count_text<E>(&mut self, count: impl FnOnce(&str) -> Result<i64, E>) -> Result<(), E> {
        if let Some(Uncounted { text, chunk_bytes }) = self.uncounted.take() {
            let tokens = count(&unescaped(&text))?.max(1);
            self.set_chunk_tokens(spread::by_text(tokens, &chunk_bytes));
            self.counted_by = CountedBy::Tokenizer;
        }
        Ok(())
    }

    /// Gives each chunk its share, and drops any that gets none.
    pub(crate) fn set_chunk_tokens(&mut self, shares: Vec<i32>) {
        let timed_shares = self.chunk_ns.iter().copied().zip(shares);
        (self.chunk_ns, self.chunk_tokens) = timed_shares.filter(|&(_, share)| share > 0).unzip();
        self.output_tokens = self.chunk_tokens.iter().copied().map(i64::from).sum();
    }
}
