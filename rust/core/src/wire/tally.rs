//! Counts a reply's tokens from its chunks. A chunk is not a token.

use crate::clock::Arrival;
use crate::failure::{Failure, Kind};
use crate::prefetch::prefetch_end;
use crate::wire::delta::{Delta, Text, TextKind};
use crate::wire::observed::{CountedBy, Observed};
use crate::wire::repetition::Tail;
use crate::wire::spread;

/// No model answers at this length, whatever its `max_tokens`.
const MAX_CHUNKS: usize = 4_000_000;
const MAX_KEPT_TEXT_BYTES: usize = 16 << 20;
/// A reply may pass `max_tokens` this far, since reasoning can be outside that limit and a gateway
/// can split a token into several chunks.
const OVERRUN_FACTOR: i64 = 8;
const OVERRUN_MARGIN: i64 = 512;

#[derive(Default)]
pub struct Tally {
    pub seen: Observed,
    tail: Tail,
    /// The length of each chunk's text, while the server gives no running count.
    chunk_bytes: Vec<u32>,
    /// The server's count, when it comes only at the end.
    total: Option<i32>,
    /// The part of that count which the server calls reasoning.
    reasoning_tokens: i32,
    saw_reasoning: bool,
    /// Inside `<think>`, on a server with no reasoning parser.
    thinking: bool,
    last_ns: i64,
    last_read_ns: i64,
    chunks_with_text: i64,
    max_tokens: i64,
    /// The most tokens, or chunks with text, before the reply counts as endless.
    length_bound: i64,
}

/// A reply's tokens: those of its chunks, and those of reasoning that came unseen before them.
struct Split {
    streamed: i64,
    hidden: i32,
}

impl Tally {
    pub fn new(keep_text: bool, max_tokens: i64) -> Self {
        let overrun = max_tokens.max(0).saturating_mul(OVERRUN_FACTOR);
        Self {
            seen: Observed {
                text: keep_text.then(Vec::new),
                ..Observed::default()
            },
            max_tokens,
            length_bound: overrun.saturating_add(OVERRUN_MARGIN),
            ..Self::default()
        }
    }

    /// Fetches the places that the next token will be written to, while the kernel reads it.
    pub fn prefetch(&self) {
        prefetch_end(&self.seen.chunk_ns);
        prefetch_end(&self.seen.chunk_tokens);
        self.tail.prefetch();
    }

    pub fn add(&mut self, delta: &Delta, arrival: Arrival) -> Result<(), Failure> {
        let ns = arrival.ns.max(self.last_ns);
        self.last_ns = ns;
        self.note_facts(delta, ns);
        if let Some(text) = delta.text {
            self.note_text(text, ns)?;
        }
        let tokens = self.new_tokens(delta);
        if tokens > 0 {
            if delta.text.is_none() {
                // Tokens with no text are end tokens over and over, which is a loop too.
                self.tail.push(b"\0");
            }
            self.note_tokens(tokens, Arrival { ns, ..arrival })?;
            if let Some(text) = delta.text
                && self.seen.counted_by != CountedBy::Running
            {
                self.chunk_bytes.push(text.bytes.len() as u32);
            }
        }
        if self.seen.output_tokens.max(self.chunks_with_text) > self.length_bound {
            return Err(self.endless());
        }
        Ok(())
    }

    #[cold]
    fn endless(&self) -> Failure {
        let Self {
            max_tokens,
            length_bound,
            ..
        } = self;
        Kind::Limit.because(format!(
            "the reply passes the limit of {length_bound} tokens \
             ({OVERRUN_FACTOR} x {max_tokens} + {OVERRUN_MARGIN}): the server ignores max_tokens"
        ))
    }

    fn note_facts(&mut self, delta: &Delta, ns: i64) {
        let owned = |text| String::from_utf8_lossy(text).into_owned();
        let seen = &mut self.seen;
        if seen.response_id.is_none() {
            seen.response_id = delta.response_id.map(owned);
        }
        if let Some(reason) = delta.finish_reason {
            seen.finish_reason = Some(owned(reason));
            seen.finish_ns.get_or_insert(ns);
        }
        seen.prompt_tokens = delta.prompt_tokens.or(seen.prompt_tokens);
        seen.cached_tokens = delta.cached_tokens.or(seen.cached_tokens);
    }

    fn note_text(&mut self, text: Text, ns: i64) -> Result<(), Failure> {
        let is_reasoning = text.kind == TextKind::Reasoning;
        if !is_reasoning && self.seen.first_answer_ns.is_none() {
            self.note_answer(text.bytes, ns);
        }
        self.saw_reasoning |= self.thinking || is_reasoning;
        self.seen.text_bytes += text.bytes.len() as i64;
        self.chunks_with_text += 1;
        if let Some(kept) = &mut self.seen.text
            && text.kind == TextKind::Content
        {
            kept.extend_from_slice(text.bytes);
            if kept.len() > MAX_KEPT_TEXT_BYTES {
                let message = "a reply kept as history passes the limit of 16 MiB";
                return Err(Kind::Limit.because(message));
            }
        }
        self.tail.push(text.bytes);
        Ok(())
    }

    fn note_answer(&mut self, text: &[u8], ns: i64) {
        if self.thinking || text.starts_with(b"<think>") {
            self.thinking = memchr::memmem::find(text, b"</think>").is_none();
        } else {
            self.seen.first_answer_ns = Some(ns);
        }
    }

    fn note_tokens(&mut self, tokens: i32, arrival: Arrival) -> Result<(), Failure> {
        let seen = &mut self.seen;
        if seen.chunk_ns.len() == MAX_CHUNKS {
            return Err(Kind::Limit.because("a reply passes the limit of 4,000,000 chunks"));
        }
        seen.chunk_ns.push(arrival.ns);
        seen.chunk_tokens.push(tokens);
        seen.output_tokens += i64::from(tokens);
        seen.merged_chunks += i32::from(arrival.read_ns == self.last_read_ns);
        seen.unstamped_chunks += i32::from(!arrival.by_kernel);
        self.last_read_ns = arrival.read_ns;
        Ok(())
    }

    fn new_tokens(&mut self, delta: &Delta) -> i32 {
        let seen = &mut self.seen;
        let has_text = delta.text.is_some();
        let is_running_count = match delta.output_tokens {
            // A count is a running one if it comes before the end, with text or in place of it.
            Some(_) => seen.finish_ns.is_none() && (has_text || seen.chunk_ns.is_empty()),
            None => delta.listed_tokens > 0,
        };
        if is_running_count {
            seen.counted_by = CountedBy::Running;
        }
        match (seen.counted_by, delta.output_tokens) {
            (CountedBy::Running, Some(count)) => {
                (i64::from(count) - seen.output_tokens).max(0) as i32
            }
            (CountedBy::Running, None) => delta.listed_tokens,
            (_, Some(total)) => {
                self.total = Some(total);
                self.reasoning_tokens = delta.reasoning_tokens.unwrap_or(0);
                i32::from(has_text)
            }
            (_, None) => i32::from(has_text),
        }
    }

    pub fn finish(mut self, tokens_per_chunk: f64) -> Observed {
        self.seen.repetition = self.tail.score();
        if self.seen.counted_by == CountedBy::Running {
            return self.seen;
        }
        let split = match self.total {
            Some(total) => {
                self.seen.counted_by = CountedBy::Total;
                self.split(total.into())
            }
            None => {
                let estimate = self.seen.output_tokens as f64 * tokens_per_chunk;
                Split {
                    streamed: estimate.round() as i64,
                    hidden: 0,
                }
            }
        };
        let mut seen = self.seen;
        if seen.chunk_ns.is_empty() && split.streamed > 0 {
            // A parser swallowed every token, so the request's end is all that we know of their time.
            seen.chunk_ns.extend(seen.finish_ns);
        }
        let shares = match seen.counted_by {
            CountedBy::Total if !self.chunk_bytes.is_empty() => {
                spread::by_text(split.streamed, &self.chunk_bytes)
            }
            _ => spread::evenly(split.streamed, seen.chunk_ns.len()),
        };
        seen.set_chunk_tokens(shares);
        if let Some(first) = seen.chunk_tokens.first_mut() {
            *first += split.hidden;
            seen.output_tokens += i64::from(split.hidden);
            seen.hidden_tokens = (split.hidden > 0).then_some(split.hidden);
        }
        seen
    }

    fn split(&self, total: i64) -> Split {
        let chunks = self.seen.chunk_ns.len() as i64;
        let reasoning = i64::from(self.reasoning_tokens);
        let reasoning_was_not_counted = self.saw_reasoning && total < chunks;
        let reasoning_was_not_sent = !self.saw_reasoning && total - reasoning >= chunks.max(1);
        if reasoning_was_not_counted {
            Split {
                streamed: total + reasoning,
                hidden: 0,
            }
        } else if reasoning_was_not_sent {
            Split {
                streamed: total - reasoning,
                hidden: self.reasoning_tokens,
            }
        } else {
            Split {
                streamed: total,
                hidden: 0,
            }
        }
    }
}
