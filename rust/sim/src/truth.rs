//! What the engines really did, whatever the wire says of it. docs/simulator.md has the lines.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use serde::Serialize;

/// A step of one engine. Its lists have an item for each of our requests that gained tokens.
#[derive(Default, Serialize)]
pub struct Step {
    pub engine: usize,
    /// When its tokens were handed out.
    pub end_ns: i64,
    pub took_ns: i64,
    /// What it takes by the speeds that were set: with no noise and no fault.
    pub noise_free_ns: i64,
    /// What faults added.
    pub added_ns: i64,
    /// The sequences that decoded, strangers' too.
    pub decoding: usize,
    pub requests: Vec<u64>,
    pub tokens: Vec<usize>,
    /// The sum of `tokens`, on average over the luck of speculation.
    pub expected_tokens: f64,
}

#[derive(Default, Serialize)]
pub struct Request {
    pub request: u64,
    /// None for a reply that a gateway replayed.
    pub engine: Option<usize>,
    pub received_ns: i64,
    pub model: String,
    pub images: usize,
    /// The texts in a request for embeddings.
    pub inputs: usize,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub output_tokens: usize,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Line<'a> {
    Step(&'a Step),
    Request(&'a Request),
}

#[derive(Clone)]
pub struct TruthLog(Rc<File>);

impl TruthLog {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self(Rc::new(File::create(path)?)))
    }

    /// Unbuffered, as the simulator is usually killed.
    pub fn write(&self, line: Line) {
        let mut bytes = serde_json::to_vec(&line).unwrap_or_default();
        bytes.push(b'\n');
        // A full disk costs the log its line, and the clients nothing.
        let _ = self.0.as_ref().write_all(&bytes);
    }
}

/// A request that is still open. Dropping it writes its line.
pub struct OpenRequest {
    pub log: Option<TruthLog>,
    pub facts: Request,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if let Some(log) = &self.log {
            log.write(Line::Request(&self.facts));
        }
    }
}
