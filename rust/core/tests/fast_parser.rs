//! The fast parser gives the answers of a full JSON parser, on valid chunks and on damaged ones.

use llmload_core::wire::openai::chunk::{Chunk, ChunkParser, Field};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const PLACES: [(Field, &str); 17] = [
    (Field::Id, "/id"),
    (Field::Error, "/error"),
    (Field::FinishReason, "/choices/0/finish_reason"),
    (Field::Content, "/choices/0/delta/content"),
    (Field::Text, "/choices/0/text"),
    (Field::Reasoning, "/choices/0/delta/reasoning"),
    (
        Field::ReasoningContent,
        "/choices/0/delta/reasoning_content",
    ),
    (
        Field::ToolName,
        "/choices/0/delta/tool_calls/0/function/name",
    ),
    (
        Field::ToolArguments,
        "/choices/0/delta/tool_calls/0/function/arguments",
    ),
    (Field::TokenIds, "/choices/0/token_ids"),
    (Field::CompletionTokens, "/usage/completion_tokens"),
    (
        Field::ReasoningTokens,
        "/usage/completion_tokens_details/reasoning_tokens",
    ),
    (Field::PromptTokens, "/usage/prompt_tokens"),
    (
        Field::CachedTokens,
        "/usage/prompt_tokens_details/cached_tokens",
    ),
    (Field::PredictedN, "/timings/predicted_n"),
    (Field::PromptN, "/timings/prompt_n"),
    (Field::CacheN, "/timings/cache_n"),
];

fn fields(chunk: Chunk) -> Vec<Vec<u8>> {
    PLACES
        .iter()
        .map(|(field, _)| chunk.raw(*field).to_vec())
        .collect()
}

fn chunk(shape: u8, text: &str, count: u32, ms: f64, ids: &[u32]) -> Value {
    let usage = json!({
        "completion_tokens": count, "completion_tokens_details": {"reasoning_tokens": count / 3},
        "prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": count / 2},
    });
    match shape {
        0 => {
            json!({"id": format!("a{count}"), "created": count, "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}], "usage": usage})
        }
        1 => json!({"choices": [{"text": text, "token_ids": ids}], "id": "b-2", "usage": null}),
        2 => {
            json!({"choices": [{"delta": {"reasoning": text, "content": null}}], "timings": {"predicted_n": count, "prompt_ms": ms, "cache_n": 0}})
        }
        3 => {
            json!({"choices": [{"delta": {"tool_calls": [{"function": {"name": "f", "arguments": text}}]}, "finish_reason": text}]})
        }
        4 => {
            json!({"decoy": {"content": text, "usage": {"completion_tokens": count}}, "choices": [{"delta": {"reasoning_content": "\"text\":1"}}]})
        }
        _ => json!({"error": {"message": text, "code": count}}),
    }
}

fn values() -> impl Strategy<Value = (String, u32, f64, Vec<u32>)> {
    let text = prop_oneof!["[ a-z]{0,8}", "[\"\\\\/\n\t\u{1}é😀{}:,0-9]{0,8}"];
    (
        text,
        0..200_000u32,
        prop_oneof![0.0..1e4, -1e30..1e30],
        prop::collection::vec(0..99_999u32, 0..4),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 3000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn valid_chunks_give_serde_s_values(runs in prop::collection::vec((0..6u8, any::<bool>(), prop::collection::vec(values(), 1..5)), 1..4)) {
        let mut parser = ChunkParser::default();
        for (shape, spaced, run) in runs {
            for (text, count, ms, ids) in run {
                let value = chunk(shape, &text, count, ms, &ids);
                let json = if spaced { format!("{value:#}") } else { value.to_string() };
                let found = fields(parser.parse(json.as_bytes()).unwrap());
                for (raw, (_, place)) in found.iter().zip(PLACES) {
                    let ours = if raw.is_empty() { Value::Null } else { serde_json::from_slice(raw).unwrap() };
                    prop_assert_eq!(&ours, value.pointer(place).unwrap_or(&Value::Null), "{} of {}", place, json);
                }
            }
        }
    }

    #[test]
    fn damaged_chunks_fare_as_in_a_full_parse(
        shape in 0..6u8,
        (text, count, ms, ids) in values(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3u8, prop::sample::select(&b"\"\\,:{}[]0-.eu x\n\xff"[..])), 1..3),
    ) {
        let mut json = chunk(shape, &text, count, ms, &ids).to_string().into_bytes();
        let mut primed = ChunkParser::default();
        primed.parse(&json).unwrap();
        for (place, edit, byte) in edits {
            let at = place.index(json.len());
            match edit {
                0 => json[at] = byte,
                1 => json.insert(at, byte),
                _ => drop(json.remove(at)),
            }
        }
        prop_assert_eq!(primed.parse(&json).ok().map(fields), ChunkParser::default().parse(&json).ok().map(fields));
    }
}

#[test]
fn a_steady_stream_is_parsed_in_full_only_once() {
    for shape in 0..4 {
        let mut parser = ChunkParser::default();
        for count in 1..200 {
            let json = chunk(
                shape,
                &format!("é\n{count}"),
                count,
                f64::from(count) / 7.0,
                &vec![count; 1 + count as usize % 3],
            );
            parser.parse(json.to_string().as_bytes()).unwrap();
        }
        assert_eq!(parser.full_parses, 1, "shape {shape}");
    }
}
