//! What a reply is to be, and what each API's writer of it must do.

use std::ops::Range;

use crate::api::Api;
use crate::faults::wire::Wire;

pub const STREAM_ERROR: &str = "simulated failure in the stream";

#[derive(Clone, Copy)]
pub struct Wanted {
    pub api: Api,
    pub streamed: bool,
    pub final_usage: bool,
    pub running_usage: bool,
    pub token_ids: bool,
    pub prompt_tokens: usize,
    pub length: usize,
    /// Whether it ends because it has all the tokens that were allowed.
    pub is_at_the_limit: bool,
    pub vectors: usize,
    pub dimensions: usize,
    pub base64: bool,
}

impl Wanted {
    pub fn reply_id(&self, number: u64) -> String {
        format!("{}-{number:016x}", self.api.id_prefix())
    }
}

/// One API's JSON. An API that is never streamed has only `whole`.
pub trait Form {
    /// The cached tokens are not known before the prefill.
    fn opening(&mut self, _cached_tokens: Option<usize>, _out: &mut Vec<u8>) {}
    fn chunk(&mut self, _tokens: Range<usize>, _text: &[u8], _finishes: bool, _out: &mut Vec<u8>) {}
    fn ending(&mut self, _cached_tokens: usize, _out: &mut Vec<u8>) {}
    fn whole(&self, text: &str, cached_tokens: usize) -> Vec<u8>;
}

/// Responses and Messages send a reply in parts, each of one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Thinking,
    Text,
    ToolCall,
}

impl Part {
    /// The one that holds this token.
    pub fn at(token: usize, faults: &Wire) -> Self {
        if faults.tool_calls {
            Self::ToolCall
        } else if token < faults.thinking_among(usize::MAX) {
            Self::Thinking
        } else {
            Self::Text
        }
    }
}
