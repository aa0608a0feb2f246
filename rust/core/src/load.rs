//! What to send and when, as plain data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    /// Copied into every record.
    pub cell_id: String,
    pub first_request_id: i64,
    /// The most jobs in flight. With none, a job never waits for another.
    pub streams: Option<usize>,
    /// Stream `i` sends job `i` again and again, instead of taking the next in the queue.
    pub repeat: bool,
    /// Jobs carry their own due times.
    pub scheduled: bool,
    /// Connections to open before the clock starts.
    pub connections: usize,
    /// Requests due this early count towards none of the three limits below.
    pub warmup_ns: i64,
    /// Sending stops this long after the warm-up...
    pub send_for_ns: Option<i64>,
    /// ...but not before this many requests...
    pub min_requests: i64,
    /// ...and in any case after this many.
    pub max_requests: Option<i64>,
    /// The longest wait for a request's next token.
    pub timeout_ns: i64,
    /// The estimate for a reply that the server never counts.
    pub tokens_per_chunk: f64,
    /// Whether to keep such a reply's text until its record is taken, for a tokenizer to count.
    pub has_tokenizer: bool,
    /// The threads to start with, and the most that may be added to.
    pub workers: usize,
    pub max_workers: usize,
}

/// One request, or a conversation of several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// When it is due after the clock starts; with none, as soon as a stream is free.
    pub offset_ns: Option<i64>,
    pub turns: Vec<Turn>,
    /// Jobs with one key ask a router for one replica. A conversation has its number by default.
    pub routing_key: Option<i64>,
    /// In a job of one turn, these go between its two pieces, in another order for each request.
    pub tag_words: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub path: String,
    /// The body, in pieces. The text of the job's reply `i` goes between pieces `i` and `i + 1`.
    pub pieces: Vec<Vec<u8>>,
    /// The pause after the turn before.
    pub think_ns: i64,
    pub intent: Intent,
    /// The length limit that the body asks for.
    pub max_tokens: i64,
}

/// What the sender meant a request to be. It is only copied into the record.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Intent {
    pub prompt_tokens: Option<i32>,
    pub cached_tokens: Option<i32>,
    pub output_tokens: Option<i32>,
}

impl Job {
    pub fn bytes(&self) -> i64 {
        let pieces = self.turns.iter().flat_map(|turn| &turn.pieces);
        pieces.map(|piece| piece.len() as i64).sum()
    }
}

/// One turn of a job, with the replies that came before it. A clone copies no text.
#[derive(Clone)]
pub(crate) struct Request {
    job: Arc<Job>,
    /// JSON-escaped, one for each earlier turn.
    history: Vec<Arc<Vec<u8>>>,
    tag: Vec<u8>,
}

impl Request {
    pub fn first_of(job: Arc<Job>) -> Option<Self> {
        let has_turns = !job.turns.is_empty();
        has_turns.then_some(Self {
            job,
            history: Vec::new(),
            tag: Vec::new(),
        })
    }

    /// Puts the tag's words in their `number`th order. Any order has the same tokens, and the
    /// last words move first, so that the most stays cached.
    pub fn set_tag(&mut self, mut number: usize) {
        let mut words: Vec<_> = self.job.tag_words.iter().map(String::as_bytes).collect();
        for length in 2..=words.len() {
            let first = words.len() - length;
            words.swap(first, first + number % length);
            number /= length;
        }
        self.tag = words.concat();
    }

    pub fn routing_key(&self, conversation: i64) -> Option<i64> {
        let has_later_turns = self.job.turns.len() > 1;
        self.job
            .routing_key
            .or(has_later_turns.then_some(conversation))
    }

    /// Becomes the next turn. There must be one.
    pub fn advance(&mut self, reply_text: Vec<u8>) {
        self.history.push(Arc::new(reply_text));
    }

    pub fn turn_index(&self) -> usize {
        self.history.len()
    }

    pub fn turn(&self) -> &Turn {
        &self.job.turns[self.turn_index()]
    }

    pub fn is_last(&self) -> bool {
        self.turn_index() + 1 == self.job.turns.len()
    }

    /// The turn's pieces, with the earlier replies or the tag between them.
    pub fn body(&self) -> impl Iterator<Item = &[u8]> {
        let pieces = self.turn().pieces.iter().enumerate();
        pieces.flat_map(|(index, piece)| {
            let filling = |gap: usize| self.history.get(gap).map_or(&self.tag, Arc::as_ref);
            let before = index.checked_sub(1).map(filling);
            before.into_iter().chain([piece]).map(Vec::as_slice)
        })
    }

    pub fn body_bytes(&self) -> usize {
        self.body().map(<[u8]>::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_number_gives_the_tag_s_words_another_order() {
        let job = Job {
            tag_words: ["a", "b", "c", "d", "e"].map(str::to_owned).to_vec(),
            ..Job::default()
        };
        let mut request = Request {
            job: Arc::new(job),
            history: Vec::new(),
            tag: Vec::new(),
        };
        let tag = |number| {
            request.set_tag(number);
            request.tag.clone()
        };
        let tags: Vec<_> = (0..120).map(tag).collect();
        assert_eq!(tags[..2], [b"abcde", b"abced"]);
        assert_eq!(tags.iter().collect::<HashSet<_>>().len(), 120);
    }
}
