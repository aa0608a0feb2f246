//! All that is kept of one reply.

use crate::failure::Failure;

/// Where a request's token counts came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CountedBy {
    /// The server counted as it went: each chunk's count is exact.
    Running,
    /// The server gave only a total, which is spread over the chunks.
    Total,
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
    /// Chunks that were read together with the one before, which took their time.
    pub merged_chunks: i32,
    /// Chunks timed by our own clock, for want of a kernel stamp.
    pub unstamped_chunks: i32,
    /// The answer's text, JSON-escaped, where a later turn needs it.
    pub text: Option<Vec<u8>>,
    pub failure: Option<Failure>,
}

impl Observed {
    /// Gives each chunk its share, and drops any that gets none.
    pub(crate) fn set_chunk_tokens(&mut self, shares: Vec<i32>) {
        let timed_shares = self.chunk_ns.iter().copied().zip(shares);
        (self.chunk_ns, self.chunk_tokens) = timed_shares.filter(|&(_, share)| share > 0).unzip();
        self.output_tokens = self.chunk_tokens.iter().copied().map(i64::from).sum();
    }
}
