//! One reply on its way out: which tokens are sent when, with whatever faults it was dealt.

mod chunks;
pub mod events;
mod framing;
mod grouping;
mod messages;
mod responses;
mod vectors;
pub mod wanted;
mod words;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use crate::api::Api;
use crate::client::Client;
use crate::faults::Faults;
use crate::gateway::Passage;
use crate::reply::events::Events;
use crate::reply::grouping::Grouping;
use crate::reply::words::Words;
use crate::send_log::SendLog;
use crate::truth::OpenRequest;

const BACKED_UP_BYTES: usize = 1 << 20;

pub struct Reply {
    client: Rc<Client>,
    events: Events,
    seed: u64,
    words: Words,
    grouping: Grouping,
    /// The size of the `buffer` fault.
    buffer: Option<usize>,
    passage: Passage,
    truth: OpenRequest,
    /// Bytes held back: by the `buffer` fault, or the text of a reply that is not streamed.
    held: Vec<u8>,
    /// Scratch space for one chunk's text.
    text: Vec<u8>,
    log: Option<SendLog>,
}

impl Reply {
    pub fn open(
        client: Rc<Client>,
        mut events: Events,
        faults: &Faults,
        seed: u64,
        passage: Passage,
        log: Option<SendLog>,
        truth: OpenRequest,
    ) -> Self {
        client.awaits_tokens.set(true);
        if events.wanted.streamed {
            client.queue(&events.head());
            client.flush();
        }
        Self {
            client,
            events,
            seed,
            words: Words::new(seed, faults.engine.looping),
            grouping: Grouping::new(faults),
            buffer: faults.gateway.buffer.map(|size| size.max(1)),
            passage,
            truth,
            held: Vec::new(),
            text: Vec::new(),
            log,
        }
    }

    pub fn number(&self) -> u64 {
        self.truth.facts.request
    }

    /// Sends it from a gateway's store, with no engine.
    pub async fn replay(mut self, token_gap: Duration) {
        let mut out = Vec::new();
        let start = tokio::time::Instant::now();
        for token in 0..self.events.wanted.length {
            tokio::time::sleep_until(start + token_gap * token as u32).await;
            if self.is_abandoned() {
                return;
            }
            self.pass_on(token..token + 1, 0, 1, &mut out);
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.client.gone.get()
    }

    pub fn is_backed_up(&self) -> bool {
        !self.is_abandoned() && self.client.link.borrow().unsent() > BACKED_UP_BYTES
    }

    /// Sends the tokens numbered `tokens`, `per_chunk` to a chunk. `out` is scratch space.
    pub fn send(
        &mut self,
        tokens: Range<usize>,
        cached_tokens: usize,
        per_chunk: usize,
        out: &mut Vec<u8>,
    ) {
        self.truth.facts.cached_tokens = cached_tokens;
        self.truth.facts.output_tokens = tokens.end;
        if tokens.end == self.events.wanted.length {
            self.passage.store(self.seed);
        }
        self.pass_on(tokens, cached_tokens, per_chunk, out);
    }

    fn pass_on(
        &mut self,
        tokens: Range<usize>,
        cached_tokens: usize,
        per_chunk: usize,
        out: &mut Vec<u8>,
    ) {
        let hangs = self
            .events
            .faults
            .hang
            .is_some_and(|after| tokens.end > after);
        if hangs || self.is_abandoned() {
            return;
        }
        if !self.events.wanted.streamed {
            return self.send_whole_at_end(tokens, cached_tokens);
        }
        let is_first = !self.grouping.has_begun();
        let is_last = tokens.end == self.events.wanted.length;
        let under_load = self.passage.is_under_load();
        let Some(tokens) = self.grouping.release(tokens.end, is_last, under_load) else {
            return;
        };
        out.clear();
        out.append(&mut self.held);
        if is_first && !self.events.faults.early_role {
            self.events.opening(cached_tokens, out);
        }
        let chunks = self.write_chunks(tokens.clone(), per_chunk, out);
        if is_last {
            self.events.ending(cached_tokens, out);
        } else if self.is_buffered(tokens) {
            return self.held.append(out);
        }
        self.client.queue(out);
        if let Some(log) = &mut self.log {
            log.note_sending(chunks);
        }
        self.client.awaits_tokens.set(!is_last);
        self.client.flush();
    }

    fn send_whole_at_end(&mut self, tokens: Range<usize>, cached_tokens: usize) {
        self.words.write(tokens.len(), &mut self.held);
        if tokens.end == self.events.wanted.length {
            self.client
                .queue(&self.events.whole_response(&self.held, cached_tokens));
            self.client.awaits_tokens.set(false);
            self.client.flush();
        }
    }

    /// The `buffer` fault lets bytes go only when the tokens pass a multiple of its size.
    fn is_buffered(&self, tokens: Range<usize>) -> bool {
        self.buffer
            .is_some_and(|size| tokens.start / size == tokens.end / size)
    }

    /// Returns how many chunks of tokens it wrote.
    fn write_chunks(&mut self, tokens: Range<usize>, per_chunk: usize, out: &mut Vec<u8>) -> usize {
        if self.grouping.joins_steps() || tokens.is_empty() {
            return usize::from(self.write_chunk(tokens, out));
        }
        let mut chunks = 0;
        for start in tokens.clone().step_by(per_chunk) {
            let end = tokens.end.min(start + per_chunk);
            chunks += usize::from(self.write_chunk(start..end, out));
        }
        chunks
    }

    /// Returns false if a fault withholds the chunk.
    fn write_chunk(&mut self, tokens: Range<usize>, out: &mut Vec<u8>) -> bool {
        let Events { wanted, faults, .. } = &self.events;
        let is_past = |count: Option<usize>| count.is_some_and(|count| tokens.start >= count);
        let fails_after = faults.stream_error.or(faults.cut);
        let finishes = tokens.end == wanted.length && fails_after.is_none();
        let text_is_swallowed = wanted.api != Api::Completions && is_past(faults.parser);
        let has_nothing_to_say = is_past(faults.silent) || (text_is_swallowed && !wanted.token_ids);
        if is_past(fails_after) || (has_nothing_to_say && !finishes) {
            return false;
        }
        self.text.clear();
        if !text_is_swallowed {
            self.words.write(tokens.len(), &mut self.text);
        }
        self.events.chunk(tokens, &self.text, finishes, out);
        true
    }
}
