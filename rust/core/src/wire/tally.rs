//! Counts a reply's tokens from its chunks. A chunk is not a token.

use crate::clock::Arrival;
use crate::failure::{Failure, Kind, message_in};
use crate::prefetch::prefetch_end;
use crate::wire::chunk::{Chunk, Field};
use crate::wire::repetition::Tail;

/// No model answers at this length; a stream that does is endless.
const MAX_CHUNKS: usize = 4_000_000;
const MAX_KEPT_TEXT_BYTES: usize = 16 << 20;

/// Where a request's token counts came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CountedBy {
    /// The server counted as it went: each chunk's count is exact.
    Running,
    /// The server gave only a total, which is spread evenly over the chunks.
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

/// Shares `total` evenly among the chunks, dropping any that get none.
fn spread(seen: &mut Observed, total: i64) {
    if seen.chunk_ns.is_empty() && total > 0 {
        // A parser swallowed every token, so the end of the request is all that we know of their time.
        seen.chunk_ns.extend(seen.finish_ns);
    }
    let chunks = seen.chunk_ns.len() as u64;
    let reached = |chunk: u64| (total as u64 * chunk).div_ceil(chunks);
    let shares = (0..chunks).map(|chunk| (reached(chunk + 1) - reached(chunk)) as i32);
    (seen.chunk_ns, seen.chunk_tokens) = seen
        .chunk_ns
        .iter()
        .copied()
        .zip(shares)
        .filter(|pair| pair.1 > 0)
        .unzip();
    seen.output_tokens = if chunks == 0 { 0 } else { total };
}

#[derive(Default)]
pub struct Tally {
    pub seen: Observed,
    tail: Tail,
    /// The server's count, when it comes only at the end.
    total: Option<i32>,
    /// The tokens of reasoning that the server counted, and whether any reasoning was streamed.
    reasoning_tokens: i32,
    saw_reasoning: bool,
    /// Inside `<think>`, on a server with no reasoning parser.
    thinking: bool,
    last_ns: i64,
    last_read_ns: i64,
    max_tokens: i64,
    chunks_with_text: i64,
}

impl Tally {
    pub fn new(max_tokens: i64) -> Self {
        Self {
            max_tokens,
            ..Self::default()
        }
    }

    fn check_length(&self) -> Result<(), Failure> {
        let max_tokens = self.max_tokens;
        let bound = max_tokens.max(0).saturating_mul(8).saturating_add(512);
        if self.seen.output_tokens.max(self.chunks_with_text) <= bound {
            return Ok(());
        }
        Err(Kind::Limit.because(format!(
            "the reply passes the limit of {bound} tokens (8 x {max_tokens} + 512): the server ignores max_tokens"
        )))
    }

    pub fn finish(self, tokens_per_chunk: f64) -> Observed {
        let counted = self
            .total
            .map(|total| self.streamed_and_hidden(total.into()));
        let Self { mut seen, tail, .. } = self;
        seen.repetition = tail.score();
        if seen.counted_by != CountedBy::Running {
            let estimate = (seen.output_tokens as f64 * tokens_per_chunk).round() as i64;
            seen.counted_by = if counted.is_some() {
                CountedBy::Total
            } else {
                CountedBy::Chunks
            };
            let (streamed, hidden) = counted.unwrap_or((estimate, 0));
            spread(&mut seen, streamed);
            if let Some(first) = seen.chunk_tokens.first_mut() {
                *first += hidden;
                seen.output_tokens += i64::from(hidden);
            }
        }
        seen
    }

    /// Parts a final count into the tokens of the chunks, and those of reasoning that came unseen before them.
    fn streamed_and_hidden(&self, total: i64) -> (i64, i32) {
        let (chunks, reasoning) = (
            self.seen.chunk_ns.len() as i64,
            i64::from(self.reasoning_tokens),
        );
        match self.saw_reasoning {
            // Some servers stream their reasoning and leave it out of the count.
            true if total < chunks => (total + reasoning, 0),
            false if total - reasoning >= chunks.max(1) => {
                (total - reasoning, self.reasoning_tokens)
            }
            _ => (total, 0),
        }
    }

    /// Fetches the places that the next token will be written to, while the kernel reads it.
    pub fn prefetch(&self) {
        prefetch_end(&self.seen.chunk_ns);
        prefetch_end(&self.seen.chunk_tokens);
        self.tail.prefetch();
    }

    pub fn add(&mut self, chunk: &Chunk, arrival: Arrival) -> Result<(), Failure> {
        if !chunk.raw(Field::Error).is_empty() {
            return Err(Kind::Stream.because(message_in(chunk.raw(Field::Error))));
        }
        let ns = arrival.ns.max(self.last_ns);
        self.last_ns = ns;
        self.note_facts(chunk, ns);
        let content = chunk
            .text(Field::Content)
            .or_else(|| chunk.text(Field::Text));
        let answer = content
            .or_else(|| chunk.text(Field::ToolArguments))
            .or_else(|| chunk.text(Field::ToolName));
        let text = answer
            .or_else(|| chunk.text(Field::Reasoning))
            .or_else(|| chunk.text(Field::ReasoningContent));
        if let (Some(answer), None) = (answer, self.seen.first_answer_ns) {
            self.note_answer(answer, ns);
        }
        self.saw_reasoning |= self.thinking || (answer.is_none() && text.is_some());
        self.seen.text_bytes += text.map_or(0, <[u8]>::len) as i64;
        if let (Some(kept), Some(content)) = (&mut self.seen.text, content) {
            kept.extend_from_slice(content);
            if kept.len() > MAX_KEPT_TEXT_BYTES {
                return Err(
                    Kind::Limit.because("a reply kept as history passes the limit of 16 MiB")
                );
            }
        }
        let tokens = self.new_tokens(chunk, text.is_some());
        if tokens > 0 || text.is_some() {
            // Tokens with no text are end tokens over and over, which is a loop too.
            self.tail.push(text.unwrap_or(b"\0"));
        }
        if tokens > 0 {
            let seen = &mut self.seen;
            if seen.chunk_ns.len() == MAX_CHUNKS {
                return Err(Kind::Limit.because("a reply passes the limit of 4,000,000 chunks"));
            }
            seen.chunk_ns.push(ns);
            seen.chunk_tokens.push(tokens);
            seen.output_tokens += i64::from(tokens);
            seen.merged_chunks += i32::from(
                std::mem::replace(&mut self.last_read_ns, arrival.read_ns) == arrival.read_ns,
            );
            seen.unstamped_chunks += i32::from(!arrival.by_kernel);
        }
        self.chunks_with_text += i64::from(text.is_some());
        self.check_length()
    }

    fn note_facts(&mut self, chunk: &Chunk, ns: i64) {
        let owned = |text| String::from_utf8_lossy(text).into_owned();
        let seen = &mut self.seen;
        if seen.response_id.is_none() {
            seen.response_id = chunk.text(Field::Id).map(owned);
        }
        if let Some(reason) = chunk.text(Field::FinishReason) {
            seen.finish_reason = Some(owned(reason));
            seen.finish_ns.get_or_insert(ns);
        }
        // llama.cpp's prompt_n leaves out the cached tokens.
        let cached = chunk
            .count(Field::CachedTokens)
            .or_else(|| chunk.count(Field::CacheN));
        let computed = || Some(chunk.count(Field::PromptN)? + cached.unwrap_or(0));
        seen.prompt_tokens = chunk
            .count(Field::PromptTokens)
            .filter(|&n| n > 0)
            .or_else(computed)
            .or(seen.prompt_tokens);
        seen.cached_tokens = cached.or(seen.cached_tokens);
    }

    fn note_answer(&mut self, text: &[u8], ns: i64) {
        if self.thinking || text.starts_with(b"<think>") {
            self.thinking = memchr::memmem::find(text, b"</think>").is_none();
        } else {
            self.seen.first_answer_ns = Some(ns);
        }
    }

    fn new_tokens(&mut self, chunk: &Chunk, has_text: bool) -> i32 {
        let seen = &mut self.seen;
        let count = chunk
            .count(Field::CompletionTokens)
            .or_else(|| chunk.count(Field::PredictedN))
            .filter(|&n| n > 0);
        let Some(count) = count else {
            let ids = chunk.token_ids();
            if ids > 0 {
                seen.counted_by = CountedBy::Running;
            }
            return if seen.counted_by == CountedBy::Running {
                ids
            } else {
                i32::from(has_text)
            };
        };
        // A count is a running one if it comes before the end, with text or in place of it.
        if seen.finish_ns.is_none() && (has_text || seen.chunk_ns.is_empty()) {
            seen.counted_by = CountedBy::Running;
        }
        if seen.counted_by == CountedBy::Running {
            return (i64::from(count) - seen.output_tokens).max(0) as i32;
        }
        self.total = Some(count);
        self.reasoning_tokens = chunk.count(Field::ReasoningTokens).unwrap_or(0);
        i32::from(has_text)
    }
}
