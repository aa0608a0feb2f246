//! The full parse: where each field that we need lies in a chunk.
//!
//! No place may depend on a number, or on a string that is itself located: the fast parser lets
//! those vary.

use serde::de::Error;

use crate::wire::node::{Members, Node};
use crate::wire::openai::generated::{names_reasoning, text_places};
use crate::wire::shape::Layout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Id,
    Error,
    FinishReason,
    TokenIds,
    /// vLLM lists these in its first chunk: the only count of a prompt whose reply is cut.
    PromptTokenIds,
    /// Random text that hides a chunk's length. It is located only so that it may vary.
    Padding,
    CompletionTokens,
    ReasoningTokens,
    PromptTokens,
    TotalTokens,
    CachedTokens,
    /// A gateway may put 0 in the usual place, and pass on the true count under its own name.
    OtherCachedTokens,
    /// The prompt's tokens that were not read from the cache, and those written to it if apart.
    UncachedTokens,
    CacheWriteTokens,
}

const FIELDS: usize = Field::CacheWriteTokens as usize + 1;

/// Its fields are indexed by [`Field`]. Absent and null fields are empty.
pub type Places = Layout<FIELDS>;

pub fn locate(json: &[u8]) -> Result<Places, serde_json::Error> {
    let top: Members = serde_json::from_slice(json)?;
    let choice = first_choice(&top)?;
    let delta = choice.inside("delta");
    let mut places = Places {
        texts: text_places(json, &choice, &delta),
        ..Places::default()
    };
    let padding = [&top, &choice, &delta].map(|object| object.get("obfuscation"));
    let prompt_ids = [&top, &choice]
        .into_iter()
        .find_map(|object| object.get("prompt_token_ids"));
    let facts = [
        (Field::Id, top.get("id")),
        (Field::Error, error(&top)),
        (Field::FinishReason, choice.get("finish_reason")),
        (Field::TokenIds, choice.get("token_ids")),
        (Field::PromptTokenIds, prompt_ids),
        (Field::Padding, padding.into_iter().flatten().next()),
    ];
    let counts = counts(&usage(&top, &choice, &delta), &top.inside("timings"));
    for (field, node) in facts.into_iter().chain(counts) {
        if let Some(node) = node {
            places.fields[field as usize] = node.span_in(json);
        }
    }
    Ok(places)
}

fn first_choice<'a>(top: &Members<'a>) -> Result<Members<'a>, serde_json::Error> {
    match top.get("choices") {
        None => Ok(Members::default()),
        Some(list) if list.raw().starts_with('[') => {
            let first = list.items().first().copied();
            Ok(first.map(Node::members).unwrap_or_default())
        }
        Some(_) => Err(serde_json::Error::custom("choices is no list")),
    }
}

/// SGLang's error is no field of the chunk, but the chunk itself.
fn error<'a>(top: &Members<'a>) -> Option<Node<'a>> {
    let object = top.get("object").filter(|node| node.raw() == r#""error""#);
    let flat_error = object.map(|object| top.get("message").unwrap_or(object));
    top.get("error").or(flat_error)
}

/// It may lie in the choice, or in a vendor's own object.
fn usage<'a>(top: &Members<'a>, choice: &Members<'a>, delta: &Members<'a>) -> Members<'a> {
    let usual = [top, choice, delta].map(|object| object.get("usage"));
    let wrapped = top.iter().map(|(_, node)| node.members().get("usage"));
    let usages = usual.into_iter().chain(wrapped).flatten();
    let mut opened = usages.map(Node::members);
    let filled = opened.find(|usage| usage.iter().next().is_some());
    filled.unwrap_or_default()
}

/// `timings` is llama.cpp's.
fn counts<'a>(usage: &Members<'a>, timings: &Members<'a>) -> [(Field, Option<Node<'a>>); 8] {
    let completion = usage
        .get("completion_tokens")
        .or(usage.get("output_tokens"));
    let total = usage.get("total_tokens");
    // In Anthropic's usage, which has no total, input_tokens leaves out the cached ones.
    let is_anthropic_s = total.is_none() && usage.get("cache_read_input_tokens").is_some();
    let input = usage.get("input_tokens");
    let whole_input = input.filter(|_| !is_anthropic_s);
    let uncached_input = input.filter(|_| is_anthropic_s);
    let reasoning = numbers_named(usage, |name| {
        names_reasoning(name) && name.contains("token")
    });
    let mut cached = numbers_named(usage, names_cache_hits);
    cached.extend(timings.get("cache_n"));
    [
        (
            Field::CompletionTokens,
            completion.or(timings.get("predicted_n")),
        ),
        (Field::ReasoningTokens, reasoning.first().copied()),
        (
            Field::PromptTokens,
            usage.get("prompt_tokens").or(whole_input),
        ),
        (Field::TotalTokens, total),
        (Field::CachedTokens, cached.first().copied()),
        (Field::OtherCachedTokens, cached.get(1).copied()),
        (
            Field::UncachedTokens,
            timings.get("prompt_n").or(uncached_input),
        ),
        (
            Field::CacheWriteTokens,
            usage.get("cache_creation_input_tokens"),
        ),
    ]
}

fn names_cache_hits(name: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    name.contains("token")
        && has_any(&["cached", "cache_hit", "cache_read"])
        && !has_any(&["uncached", "non_cached"])
}

/// Those in the usage's details, then those at its top.
fn numbers_named<'a>(usage: &Members<'a>, is_wanted: fn(&str) -> bool) -> Vec<Node<'a>> {
    let details: Vec<_> = usage.iter().map(|(_, node)| node.members()).collect();
    let members = details.iter().chain([usage]).flat_map(Members::iter);
    let wanted = members.filter(|(name, node)| node.is_number() && is_wanted(name));
    wanted.map(|(_, node)| node).collect()
}
