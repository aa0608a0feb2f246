//! Counts a reply's tokens from its chunks. A chunk is not a token.

use crate::clock::Arrival;
use crate::failure::{Failure, Kind};
use crate::prefetch::prefetch_end;
use crate::wire::api::Api;
use crate::wire::delta::{Delta, TextKind};
use crate::wire::hidden::Reasoning;
use crate::wire::ledger::{Clues, Entry, Ledger, Reading};
use crate::wire::observed::{CountedBy, Observed};
use crate::wire::text::ReplyText;
use crate::wire::uncounted::{estimate, spread_total};

/// No model answers at this length, whatever its `max_tokens`.
const MAX_CHUNKS: usize = 4_000_000;
/// A reply may pass `max_tokens` this far, since reasoning can be outside that limit and a gateway
/// can split a token into several chunks.
const OVERRUN_FACTOR: i64 = 8;
const OVERRUN_MARGIN: i64 = 512;

/// Growing a list touches fresh memory, which is slow, so one starts with room for this many.
const MOST_RESERVED_CHUNKS: i64 = 512;

/// What is known of a reply before it comes.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub api: Api,
    pub max_tokens: i64,
    /// A later turn needs its text.
    pub is_history: bool,
    /// A tokenizer will count it, if the server does not.
    pub has_tokenizer: bool,
    /// An earlier reply had the same count on every chunk, and its total showed that to be false.
    pub doubts_constant_count: bool,
}

#[derive(Default)]
pub struct Tally {
    /// Until the count is known to be a running one, its chunks are in `ledger`, and its
    /// `output_tokens` is a guess.
    pub seen: Observed,
    pub text: ReplyText,
    ledger: Ledger,
    expected: Expected,
    /// The part of the server's count that it calls reasoning.
    reasoning_tokens: i32,
    /// The count on the latest event that had text or a count, and whether that had text.
    last_count: Option<i32>,
    last_had_text: bool,
    has_known_text: bool,
    last_ns: i64,
    last_token_ns: Option<i64>,
    last_read_ns: i64,
    chunks_with_text: i64,
    /// The most tokens, or chunks with text, before the reply counts as endless.
    length_bound: i64,
}

impl Tally {
    pub fn new(expected: Expected) -> Self {
        let overrun = expected.max_tokens.max(0).saturating_mul(OVERRUN_FACTOR);
        Self {
            text: ReplyText::new(expected.is_history, expected.has_tokenizer),
            expected,
            length_bound: overrun.saturating_add(OVERRUN_MARGIN),
            ..Self::default()
        }
    }

    /// Before `finish`, a final count is not yet in `seen`.
    pub fn likely_tokens(&self) -> i64 {
        let told = self.last_count.unwrap_or(0);
        self.seen.output_tokens.max(told.into())
    }

    fn is_running(&self) -> bool {
        self.seen.counted_by == CountedBy::Running
    }

    /// Fetches the places that the next token will be written to, while the kernel reads it.
    pub fn prefetch(&self) {
        if self.is_running() {
            prefetch_end(&self.seen.chunk_ns);
            prefetch_end(&self.seen.chunk_tokens);
        } else {
            self.ledger.prefetch();
        }
        self.text.tail.prefetch();
    }

    /// The time of its finish or its last token.
    pub fn end_ns(&self) -> Option<i64> {
        self.seen.finish_ns.max(self.last_token_ns)
    }

    /// Whether the last thing said was the count of the whole reply. A running count looks the
    /// same where a reply was cut off, so it needs a body that ended properly.
    pub fn ends_with_total(&self, has_proper_end: bool) -> bool {
        let is_whole = |count| !self.last_had_text || i64::from(count) >= self.expected.max_tokens;
        if self.ledger.ends_with_its_only_count() {
            return has_proper_end || !self.last_had_text;
        }
        has_proper_end && self.last_count.is_some_and(is_whole)
    }

    #[inline(always)]
    pub fn add(&mut self, delta: &Delta, arrival: Arrival) -> Result<(), Failure> {
        let ns = arrival.ns.max(self.last_ns);
        self.last_ns = ns;
        self.note_facts(delta, ns);
        let bytes = self.note_texts(delta, ns)?;
        let has_text = bytes > 0;
        if has_text || delta.output_tokens.is_some() {
            self.last_count = delta.output_tokens;
            self.last_had_text = has_text;
        }
        let tokens = self.count(delta, ns, bytes);
        if tokens > 0 {
            if !has_text {
                // Tokens with no text are end tokens over and over, which is a loop too.
                self.text.tail.push(b"\0");
            }
            self.note_arrival(Arrival { ns, ..arrival });
        }
        self.check_length()
    }

    fn check_length(&self) -> Result<(), Failure> {
        if self.seen.chunk_ns.len().max(self.ledger.len()) > MAX_CHUNKS {
            return Err(Kind::Limit.because("a reply passes the limit of 4,000,000 chunks"));
        }
        let answer_tokens = self.seen.output_tokens - i64::from(self.reasoning_tokens);
        if answer_tokens.max(self.chunks_with_text) > self.length_bound {
            return Err(self.endless());
        }
        Ok(())
    }

    #[cold]
    fn endless(&self) -> Failure {
        let (max_tokens, length_bound) = (self.expected.max_tokens, self.length_bound);
        Kind::Limit.because(format!(
            "the reply passes the limit of {length_bound} tokens \
             ({OVERRUN_FACTOR} x {max_tokens} + {OVERRUN_MARGIN}): the server ignores max_tokens"
        ))
    }

    #[inline(always)]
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
        seen.cached_tokens = delta.cached_tokens.max(seen.cached_tokens);
        self.reasoning_tokens = self
            .reasoning_tokens
            .max(delta.reasoning_tokens.unwrap_or(0));
    }

    /// Returns their length. An unknown field is a label if it comes only at the start or the end.
    #[inline(always)]
    fn note_texts(&mut self, delta: &Delta, ns: i64) -> Result<u32, Failure> {
        let mut bytes = 0;
        // An iterator's call here would cost a tenth of a token's parsing.
        for index in 0..delta.texts.places.len() {
            let Some(text) = delta.texts.new_at(index) else {
                continue;
            };
            let is_known = text.kind != TextKind::Unknown;
            if !is_known && self.has_known_text && self.seen.finish_ns.is_some() {
                continue;
            }
            if is_known && !self.has_known_text {
                self.has_known_text = true;
                self.forget_opening_label();
            }
            self.text.add(text, ns)?;
            bytes += text.bytes.len() as u32;
        }
        self.chunks_with_text += i64::from(bytes > 0);
        Ok(bytes)
    }

    #[cold]
    fn forget_opening_label(&mut self) {
        if self.chunks_with_text == 1 && self.ledger.len() == 1 && self.last_count.is_none() {
            self.ledger = Ledger::default();
            self.text.forget();
            self.chunks_with_text = 0;
            self.seen.output_tokens = 0;
            self.seen.unstamped_chunks = 0;
            self.last_read_ns = 0;
        }
    }

    fn note_arrival(&mut self, arrival: Arrival) {
        // One system call can bring several reads of a socket, each with a time of its own.
        let shares_a_read =
            arrival.read_ns == self.last_read_ns && Some(arrival.ns) == self.last_token_ns;
        self.seen.merged_chunks += i32::from(shares_a_read);
        self.seen.unstamped_chunks += i32::from(!arrival.by_kernel);
        self.last_read_ns = arrival.read_ns;
        self.last_token_ns = Some(arrival.ns);
    }

    /// Returns the event's tokens.
    #[inline(always)]
    fn count(&mut self, delta: &Delta, ns: i64, bytes: u32) -> i32 {
        if !self.is_running() {
            let is_only_listed = delta.output_tokens.is_none() && delta.listed_tokens > 0;
            if !is_only_listed {
                let count = delta.output_tokens.unwrap_or(0);
                return self.enter(Entry { ns, bytes, count });
            }
            self.settle();
        }
        let seen = &mut self.seen;
        let tokens = match delta.output_tokens {
            Some(count) => (i64::from(count) - seen.output_tokens).max(0) as i32,
            None => delta.listed_tokens,
        };
        if tokens > 0 {
            seen.chunk_ns.push(ns);
            seen.chunk_tokens.push(tokens);
            seen.output_tokens += i64::from(tokens);
        }
        tokens
    }

    #[inline(never)]
    fn enter(&mut self, entry: Entry) -> i32 {
        if entry.bytes == 0 && entry.count == 0 {
            return 0;
        }
        let tokens = self.ledger.add(entry, self.seen.finish_ns.is_some());
        self.seen.output_tokens += i64::from(tokens);
        if self.ledger.is_surely_summing() {
            self.settle();
        }
        tokens
    }

    /// From here on, the count is a running one.
    fn settle(&mut self) {
        let chunks = std::mem::take(&mut self.ledger).differences();
        self.set_counted(chunks);
        let room = self.expected.max_tokens.clamp(0, MOST_RESERVED_CHUNKS) as usize;
        let more = room.saturating_sub(self.seen.chunk_ns.len());
        self.seen.chunk_ns.reserve_exact(more);
        self.seen.chunk_tokens.reserve_exact(more);
        self.text.needs_no_tokenizer();
    }

    fn set_counted(&mut self, chunks: Vec<(i64, i32)>) {
        let shares;
        (self.seen.chunk_ns, shares) = chunks.into_iter().unzip();
        self.seen.set_chunk_tokens(shares);
        self.seen.counted_by = CountedBy::Running;
    }

    /// `tokens_per_chunk` is the estimate for a reply that nothing counts.
    pub fn finish(mut self, tokens_per_chunk: f64) -> Observed {
        self.seen.repetition = self.text.tail.score();
        self.seen.text_bytes = self.text.bytes;
        self.seen.first_answer_ns = self.text.first_answer_ns;
        if !self.is_running() {
            self.read_ledger(tokens_per_chunk);
        }
        if self.is_running() {
            self.reasoning().move_from_jump(&mut self.seen);
        }
        self.seen
    }

    fn reasoning(&self) -> Reasoning {
        Reasoning {
            tokens: self.reasoning_tokens,
            bytes: self.text.reasoning_bytes,
            other_bytes: self.text.bytes - self.text.reasoning_bytes,
        }
    }

    fn read_ledger(&mut self, tokens_per_chunk: f64) {
        let ledger = std::mem::take(&mut self.ledger);
        let clues = Clues {
            max_tokens: self.expected.max_tokens,
            reasoning_tokens: self.reasoning_tokens,
            doubts_constant: self.expected.doubts_constant_count,
        };
        match ledger.read(clues) {
            Reading::Counted(chunks) => self.set_counted(chunks),
            Reading::Uncounted {
                chunks,
                total,
                refutes_constant,
            } => {
                self.seen.refutes_constant_count = refutes_constant;
                match total {
                    Some(total) => {
                        let end_ns = self.seen.finish_ns.unwrap_or(self.last_ns);
                        spread_total(
                            total.into(),
                            self.reasoning(),
                            &chunks,
                            end_ns,
                            &mut self.seen,
                        );
                    }
                    None => {
                        let text = self
                            .text
                            .joined
                            .take()
                            .filter(|_| self.expected.has_tokenizer);
                        estimate(tokens_per_chunk, text, &chunks, &mut self.seen);
                    }
                }
            }
        }
    }
}
