//! The adapter for the events of OpenAI's chat and completions APIs, as the engines send them.

pub mod chunk;
mod generated;
mod locate;

use std::cell::RefCell;

use crate::failure::Failure;
use crate::wire::delta::{Delta, Event};
use crate::wire::error_body::{error_in_reply, not_json};
use crate::wire::openai::chunk::{Chunk, ChunkParser, Field};
use crate::wire::pattern::{Pattern, Varying};

const VARYING_FIELDS: [(Field, Varying); 4] = [
    (Field::Padding, Varying::Padding),
    (Field::CompletionTokens, Varying::OutputTokens),
    (Field::TotalTokens, Varying::Counter),
    (Field::TokenIds, Varying::TokenIds),
];

thread_local! {
    /// One for all of a thread's replies: they have the same shapes, which then stay in cache.
    static PARSER: RefCell<ChunkParser> = RefCell::default();
}

/// With `pattern`, that of a chunk is put there.
pub(crate) fn read_event(
    name: &[u8],
    data: &[u8],
    pattern: Option<&mut Option<Pattern>>,
    on_delta: impl FnOnce(&Delta) -> Result<(), Failure>,
) -> Result<Event, Failure> {
    match (name, data.trim_ascii()) {
        (_, b"") => Ok(Event::Ignored),
        (b"" | b"message", b"[DONE]") => Ok(Event::Done),
        (b"" | b"message", json) => {
            PARSER.with_borrow_mut(|parser| read_chunk(parser, json, pattern, on_delta))?;
            Ok(Event::Delta)
        }
        (b"error", body) => Err(error_in_reply(body)),
        _ => Ok(Event::Ignored),
    }
}

/// Whether a body that came in place of events is an error object.
pub(crate) fn is_error(body: &[u8]) -> bool {
    let mut parser = ChunkParser::default();
    parser
        .parse(body)
        .is_ok_and(|chunk| chunk.has(Field::Error))
}

pub(crate) fn is_failed_finish(finish_reason: &str) -> bool {
    matches!(finish_reason, "error" | "abort")
}

fn read_chunk(
    parser: &mut ChunkParser,
    json: &[u8],
    pattern: Option<&mut Option<Pattern>>,
    on_delta: impl FnOnce(&Delta) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mended;
    let chunk = match parser.parse(json) {
        Ok(chunk) => chunk,
        Err(_) => {
            // A token can end inside a character, and some servers send those bytes as they are.
            mended = String::from_utf8_lossy(json);
            let parsed = parser.parse(mended.as_bytes());
            parsed.map_err(|error| not_json(&error, json.len()))?
        }
    };
    if chunk.has(Field::Error) {
        return Err(error_in_reply(chunk.raw(Field::Error)));
    }
    if let Some(pattern) = pattern {
        *pattern = pattern_of(&chunk);
    }
    on_delta(&delta_of(&chunk))
}

/// `None` for a chunk whose meaning could change with the values that vary.
fn pattern_of(chunk: &Chunk) -> Option<Pattern> {
    if chunk.count(Field::ReasoningTokens) > Some(0) {
        return None;
    }
    let holes = VARYING_FIELDS.map(|(field, varying)| (chunk.span(field), varying));
    Pattern::new(chunk.texts(), holes)
}

#[inline]
fn delta_of<'a>(chunk: &Chunk<'a>) -> Delta<'a> {
    let positive = |field| chunk.count(field).filter(|&count| count > 0);
    let cached_tokens = chunk
        .count(Field::CachedTokens)
        .max(chunk.count(Field::OtherCachedTokens));
    let summed_prompt = || {
        let written = chunk.count(Field::CacheWriteTokens).unwrap_or(0);
        let rest = cached_tokens.unwrap_or(0) + written;
        Some(chunk.count(Field::UncachedTokens)?.saturating_add(rest)).filter(|&count| count > 0)
    };
    let listed_prompt = || Some(chunk.id_count(Field::PromptTokenIds)).filter(|&count| count > 0);
    let prompt_tokens = positive(Field::PromptTokens)
        .or_else(summed_prompt)
        .or_else(listed_prompt);
    let reasoning_tokens = positive(Field::ReasoningTokens);
    let completion_tokens = positive(Field::CompletionTokens);
    // Some servers count reasoning beside the completion, as their total shows.
    let with_reasoning = || {
        let output_tokens = reasoning_tokens? + completion_tokens.unwrap_or(0);
        let beyond_prompt = chunk.count(Field::TotalTokens)? - prompt_tokens?;
        (beyond_prompt == output_tokens).then_some(output_tokens)
    };
    Delta {
        response_id: chunk.text(Field::Id),
        texts: chunk.texts(),
        finish_reason: chunk.text(Field::FinishReason),
        listed_tokens: chunk.id_count(Field::TokenIds),
        output_tokens: with_reasoning().or(completion_tokens),
        reasoning_tokens,
        prompt_tokens,
        cached_tokens,
    }
}
