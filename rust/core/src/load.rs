//! What to send and when, as plain data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::album::Image;
use crate::prose::Block;
use crate::share::Share;
use crate::wire::api::Api;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    /// Copied into every record.
    pub cell_id: String,
    pub first_request_id: i64,
    /// This machine's part. Every count below is of that part.
    pub share: Share,
    /// Whether it is one of several that start at one moment, by [`Driver::start_at`].
    ///
    /// [`Driver::start_at`]: crate::driver::Driver::start_at
    pub starts_with_others: bool,
    /// The most jobs in flight. With none, a job never waits for another.
    pub streams: Option<usize>,
    /// Stream `i` sends job `i` again and again, instead of taking the next in the queue.
    pub repeat: bool,
    /// Jobs carry their own due times.
    pub scheduled: bool,
    /// Connections to open before the clock starts.
    pub connections: usize,
    /// With no cap on streams, jobs in flight past this many fail rather than open a connection.
    /// They would take the last open files, which the run needs to store its records.
    pub max_connections: Option<usize>,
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
    /// Whether to read with io_uring, where the system allows it.
    pub may_use_ring: bool,
}

/// One request, or a conversation of several.
#[derive(Clone, Debug)]
pub struct Job {
    /// When it is due after the clock starts; with none, as soon as a stream is free.
    pub offset_ns: Option<i64>,
    pub turns: Vec<Turn>,
    /// Jobs with one key go to one server, and ask a router for one replica. A conversation has
    /// its number by default.
    pub routing_key: Option<i64>,
    /// It stands for this many conversations in a row. Their blocks tell them apart.
    pub copies: u64,
    /// The turns that lie before its first, in a conversation that is joined under way.
    pub turns_before: i32,
}

#[derive(Clone, Debug)]
pub struct Turn {
    /// Under the server's API, such as `/chat/completions`.
    pub route: String,
    pub api: Api,
    /// The one that the body names. It is only copied into the record.
    pub model: Option<Arc<str>>,
    /// What comes before `body`. It is held once, however many turns repeat it.
    pub base: Option<Base>,
    pub body: Vec<Piece>,
    /// The pause after the turn before. A first turn pauses only where its job has no offset.
    pub think_ns: i64,
    pub intent: Intent,
    /// The length limit that the body asks for.
    pub max_tokens: i64,
    pub branches: Vec<Branch>,
}

/// The start of an earlier turn's request: its own base, and the first pieces of its body.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    pub turn: usize,
    pub pieces: usize,
}

/// A sub-agent: turns that run beside their parent's, on a connection of their own.
#[derive(Clone, Debug)]
pub struct Branch {
    /// Copied into its records. The parent's is 0.
    pub agent: i32,
    pub origin: Origin,
    pub job: Arc<Job>,
}

/// The moment of a turn from which a branch's offset counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// The start of the pause before it.
    Pause,
    Sending,
    /// The end of its reply.
    End,
}

/// A part of a request's JSON body.
#[derive(Clone, Debug)]
pub enum Piece {
    /// Sent as it is.
    Text(Box<str>),
    Block(Block),
    Image(Image),
    /// The text of the server's reply to the job's turn of this index.
    Reply(usize),
    /// Words that go in another order in each request.
    Shuffled(Vec<String>),
}

/// What the sender meant a request to be. Only its record uses that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Intent {
    pub prompt_tokens: Option<i32>,
    pub cached_tokens: Option<i32>,
    pub output_tokens: Option<i32>,
    pub resent_tokens: Option<i32>,
    pub images: Option<i32>,
    /// The texts in a request for embeddings.
    pub inputs: Option<i32>,
}

impl Job {
    /// About how much memory it holds.
    pub fn bytes(&self) -> i64 {
        let held = |piece: &Piece| match piece {
            Piece::Text(text) => size_of::<Piece>() + text.len(),
            _ => size_of::<Piece>(),
        };
        let pieces = self.turns.iter().flat_map(|turn| &turn.body);
        let branches = self.turns.iter().flat_map(|turn| &turn.branches);
        let of_branches: i64 = branches.map(|branch| branch.job.bytes()).sum();
        pieces.map(held).sum::<usize>() as i64 + of_branches
    }

    /// The pause that comes before it in a closed loop.
    pub fn first_pause_ns(&self) -> i64 {
        self.turns.first().map_or(0, |turn| turn.think_ns)
    }
}
