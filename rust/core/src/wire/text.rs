//! What is known and kept of a reply's text.

use serde::de::{Deserializer, Visitor};

use crate::failure::{Failure, Kind};
use crate::wire::delta::{Text, TextKind};
use crate::wire::repetition::Tail;

const MAX_KEPT_BYTES: usize = 16 << 20;
/// Servers refuse a history with an empty message.
const STAND_IN_REPLY: &[u8] = b"...";

/// All text here is JSON-escaped, as it came.
#[derive(Default)]
pub struct ReplyText {
    pub tail: Tail,
    pub bytes: i64,
    /// The part of `bytes` that is reasoning, or may be.
    pub reasoning_bytes: i64,
    pub first_answer_ns: Option<i64>,
    /// Inside `<think>`, on a server with no reasoning parser.
    thinking: bool,
    /// The content, if it is kept.
    answer: Option<Vec<u8>>,
    /// Text of every kind, if it is kept.
    pub joined: Option<Vec<u8>>,
}

impl ReplyText {
    pub fn new(for_history: bool, for_tokenizer: bool) -> Self {
        Self {
            answer: for_history.then(Vec::new),
            joined: (for_history || for_tokenizer).then(Vec::new),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn add(&mut self, text: Text, ns: i64) -> Result<(), Failure> {
        let may_be_answer = matches!(text.kind, TextKind::Content | TextKind::ToolCall);
        if may_be_answer && self.first_answer_ns.is_none() {
            self.note_answer(text.bytes, ns);
        }
        self.bytes += text.bytes.len() as i64;
        if !may_be_answer || self.first_answer_ns.is_none() {
            self.reasoning_bytes += text.bytes.len() as i64;
        }
        self.tail.push(text.bytes);
        let Some(joined) = &mut self.joined else {
            return Ok(());
        };
        joined.extend_from_slice(text.bytes);
        if joined.len() > MAX_KEPT_BYTES {
            let message = "a reply kept as history, or to be counted, passes the limit of 16 MiB";
            return Err(Kind::Limit.because(message));
        }
        if let (Some(answer), TextKind::Content) = (&mut self.answer, text.kind) {
            answer.extend_from_slice(text.bytes);
        }
        Ok(())
    }

    fn note_answer(&mut self, text: &[u8], ns: i64) {
        if self.thinking || text.starts_with(b"<think>") {
            self.thinking = memchr::memmem::find(text, b"</think>").is_none();
        } else {
            self.first_answer_ns = Some(ns);
        }
    }

    /// As if no text had come.
    pub fn forget(&mut self) {
        *self = Self::new(self.answer.is_some(), self.joined.is_some());
    }

    pub fn needs_no_tokenizer(&mut self) {
        if self.answer.is_none() {
            self.joined = None;
        }
    }

    /// The assistant's message in the next turn. With no answer, the reasoning stands in, so that
    /// the conversation still grows by a reply's length.
    pub fn for_history(&self) -> Vec<u8> {
        let mut kept = [&self.answer, &self.joined].into_iter().flatten();
        let said = kept.find(|text| !unescaped(text).trim().is_empty());
        said.map_or(STAND_IN_REPLY, Vec::as_slice).to_vec()
    }
}

/// Half a character becomes U+FFFD.
pub fn unescaped(text: &[u8]) -> String {
    let quoted = [b"\"", text, b"\""].concat();
    let mut json = serde_json::Deserializer::from_slice(&quoted);
    // Read as bytes, a string may hold half of a surrogate pair.
    json.deserialize_bytes(Lossy).unwrap_or_default()
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
