//! The fast parser gives the answers of a full JSON parser, on valid chunks and on damaged ones.

use llmload_core::clock::Arrival;
use llmload_core::wire::api::Api;
use llmload_core::wire::delta::TextKind;
use llmload_core::wire::observed::Observed;
use llmload_core::wire::openai::chunk::{Chunk, ChunkParser, Field};
use llmload_core::wire::reply::{Expected, Reply};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// A field's value is at the first of its places that the chunk has.
const PLACES: [(Field, &[&str]); 10] = [
    (Field::Id, &["/id"]),
    (Field::Error, &["/error"]),
    (Field::FinishReason, &["/choices/0/finish_reason"]),
    (Field::TokenIds, &["/choices/0/token_ids"]),
    (Field::Padding, &["/obfuscation"]),
    (
        Field::CompletionTokens,
        &[
            "/usage/completion_tokens",
            "/choices/0/usage/output_tokens",
            "/timings/predicted_n",
        ],
    ),
    (
        Field::ReasoningTokens,
        &["/usage/completion_tokens_details/reasoning_tokens"],
    ),
    (Field::PromptTokens, &["/usage/prompt_tokens"]),
    (
        Field::CachedTokens,
        &[
            "/usage/prompt_tokens_details/cached_tokens",
            "/timings/cache_n",
        ],
    ),
    (Field::UncachedTokens, &["/timings/prompt_n"]),
];

/// The generated texts of the shapes below, in the order of their kinds.
const TEXTS: [(TextKind, &str); 9] = [
    (TextKind::Content, "delta/content"),
    (TextKind::Content, "delta/content/0/text"),
    (TextKind::Content, "text"),
    (TextKind::ToolCall, "delta/tool_calls/0/function/arguments"),
    (TextKind::ToolCall, "delta/tool_calls/0/function/name"),
    (TextKind::Reasoning, "delta/reasoning"),
    (TextKind::Reasoning, "delta/reasoning_content"),
    (TextKind::Reasoning, "delta/reasoning_details/0/text"),
    (TextKind::Unknown, "delta/musing"),
];

/// Each makes chunks of one shape. Those of a reply that goes on come first.
const SHAPES: [fn(&Values) -> Value; 9] = [
    counted, chat, completion, reasoning, tool_call, details, parts, decoy, error,
];
const STEADY_SHAPES: usize = 7;
/// In a long read, chunks are matched against the one before. A short one never holds a whole chunk.
const LONG_READ: usize = 4096;
const SHORT_READ: usize = 5;

/// What differs between chunks of one shape.
#[derive(Clone, Debug)]
struct Values {
    text: String,
    count: u32,
    ms: f64,
    ids: Vec<u32>,
}

fn counted(Values { text, count, .. }: &Values) -> Value {
    json!({
        "id": "a",
        "choices": [{"delta": {"content": text}}],
        "obfuscation": text,
        "usage": {"prompt_tokens": 9, "total_tokens": count + 9, "completion_tokens": count},
    })
}

fn chat(Values { text, count, .. }: &Values) -> Value {
    json!({
        "id": format!("a{count}"),
        "created": count,
        "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}],
        "usage": {
            "completion_tokens": count,
            "completion_tokens_details": {"reasoning_tokens": count / 3},
            "prompt_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": count / 2},
        },
    })
}

fn completion(Values { text, ids, .. }: &Values) -> Value {
    json!({"choices": [{"text": text, "token_ids": ids}], "id": "b-2", "usage": null})
}

fn reasoning(values: &Values) -> Value {
    json!({
        "choices": [{"delta": {"reasoning": values.text, "content": null}}],
        "timings": {"predicted_n": values.count, "prompt_ms": values.ms, "cache_n": 0},
    })
}

fn tool_call(Values { text, .. }: &Values) -> Value {
    let call = json!({"function": {"name": "f", "arguments": text}});
    json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": text}]})
}

fn details(Values { text, count, .. }: &Values) -> Value {
    let detail = json!({"type": "reasoning.text", "text": text, "index": count});
    let delta = json!({"role": "assistant", "reasoning": text, "reasoning_details": [detail]});
    json!({"choices": [{"delta": delta}], "obfuscation": format!("x{count}")})
}

fn parts(Values { text, count, .. }: &Values) -> Value {
    let delta = json!({"content": [{"type": "text", "text": text}], "musing": text});
    json!({"choices": [{"delta": delta, "usage": {"output_tokens": count}}]})
}

fn decoy(Values { text, count, .. }: &Values) -> Value {
    json!({
        "decoy": {"content": text, "inner": {"usage": {"completion_tokens": count}}},
        "choices": [{"delta": {"reasoning_content": "\"text\":1"}}],
    })
}

fn error(Values { text, count, .. }: &Values) -> Value {
    json!({"error": {"message": text, "code": count}})
}

/// An event of text in the Responses or Messages API.
#[derive(Clone, Copy, Debug)]
struct TypedShape {
    api: Api,
    write: fn(&Values) -> Value,
    /// Where its text lies.
    text: &'static str,
    is_answer: bool,
}

const TYPED_SHAPES: [TypedShape; 5] = [
    TypedShape {
        api: Api::Responses,
        write: |values| response_delta("output_text", values),
        text: "/delta",
        is_answer: true,
    },
    TypedShape {
        api: Api::Responses,
        write: |values| response_delta("reasoning_summary_text", values),
        text: "/delta",
        is_answer: false,
    },
    TypedShape {
        api: Api::Messages,
        write: |values| block_delta(json!({"type": "text_delta", "text": values.text})),
        text: "/delta/text",
        is_answer: true,
    },
    TypedShape {
        api: Api::Messages,
        write: |values| block_delta(json!({"type": "thinking_delta", "thinking": values.text})),
        text: "/delta/thinking",
        is_answer: false,
    },
    TypedShape {
        api: Api::Messages,
        write: |values| {
            block_delta(json!({"type": "input_json_delta", "partial_json": values.text}))
        },
        text: "/delta/partial_json",
        is_answer: true,
    },
];

fn response_delta(part: &str, Values { text, count, .. }: &Values) -> Value {
    json!({
        "type": format!("response.{part}.delta"),
        "item_id": "msg_1",
        "sequence_number": count,
        "delta": text,
        "obfuscation": format!("x{count}"),
    })
}

fn block_delta(delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": 0, "delta": delta})
}

fn named(event: &Value) -> Vec<u8> {
    let name = event["type"].as_str().unwrap();
    format!("event: {name}\ndata: {event}\n\n").into_bytes()
}

/// The raw JSON of each field, and of each text.
type Found = (Vec<Vec<u8>>, Vec<(TextKind, Vec<u8>)>);

fn fields(chunk: Chunk) -> Found {
    let texts = chunk.texts();
    let places = texts.places.iter();
    let raw_texts = places.map(|place| (place.kind, place.span.of(texts.json).to_vec()));
    let raw_fields = PLACES.map(|(field, _)| chunk.raw(field).to_vec());
    (raw_fields.to_vec(), raw_texts.collect())
}

fn values() -> impl Strategy<Value = Values> {
    let text = prop_oneof!["[ a-z]{0,8}", "[\"\\\\/\n\t\u{1}é😀{}:,0-9]{0,8}"];
    let ms = prop_oneof![0.0..1e4, -1e30..1e30];
    let ids = vec(0..99_999u32, 0..4);
    (text, 0..200_000u32, ms, ids).prop_map(|(text, count, ms, ids)| Values {
        text,
        count,
        ms,
        ids,
    })
}

/// A few chunks of one shape, all with spaces or all without.
fn run_of_chunks() -> impl Strategy<Value = Vec<String>> {
    let parts = (0..SHAPES.len(), any::<bool>(), vec(values(), 1..5));
    parts.prop_map(|(shape, spaced, run)| {
        let write = |chunk: Value| {
            if spaced {
                format!("{chunk:#}")
            } else {
                chunk.to_string()
            }
        };
        run.iter().map(SHAPES[shape]).map(write).collect()
    })
}

#[derive(Clone, Debug)]
enum Edit {
    Replace(u8),
    Insert(u8),
    Remove,
}

fn edit() -> impl Strategy<Value = Edit> {
    let byte = || select(&b"\"\\,:{}[]0-.eu x\n\xff"[..]);
    prop_oneof![
        byte().prop_map(Edit::Replace),
        byte().prop_map(Edit::Insert),
        Just(Edit::Remove)
    ]
}

fn damage(bytes: &mut Vec<u8>, place: Index, edit: Edit) {
    let at = place.index(bytes.len());
    match edit {
        Edit::Replace(byte) => bytes[at] = byte,
        Edit::Insert(byte) => bytes.insert(at, byte),
        Edit::Remove => drop(bytes.remove(at)),
    }
}

/// A reply with each event in an HTTP chunk. Its long head makes one read of it a long one.
fn observe(api: Api, events: &[Vec<u8>], read_bytes: usize) -> Observed {
    let padding = "a".repeat(LONG_READ);
    let head = format!("HTTP/1.1 200 OK\r\nx: {padding}\r\ntransfer-encoding: chunked\r\n\r\n");
    let mut body = Vec::new();
    for event in events {
        body.extend([format!("{:x}\r\n", event.len()).as_bytes(), event, b"\r\n"].concat());
    }
    let mut reply = Reply::new(Expected {
        api,
        max_tokens: 1_000_000,
        has_tokenizer: true,
        ..Expected::default()
    });
    let (first, rest) = body.split_at(read_bytes.min(body.len()));
    reply.feed(&[head.as_bytes(), first].concat(), Arrival::read_at(1));
    for read in rest.chunks(read_bytes) {
        reply.feed(read, Arrival::read_at(1));
    }
    reply.into_observed(1.0)
}

fn assert_agrees_with_serde(parser: &mut ChunkParser, json: &str) {
    let whole: Value = serde_json::from_str(json).unwrap();
    let (found, texts) = fields(parser.parse(json.as_bytes()).unwrap());
    let value = |raw: &[u8]| serde_json::from_slice::<Value>(raw).ok();
    for (raw, (field, places)) in found.iter().zip(PLACES) {
        let theirs = places.iter().find_map(|place| whole.pointer(place));
        let theirs = theirs.filter(|value| !value.is_null());
        assert_eq!(value(raw).as_ref(), theirs, "{field:?} of {json}");
    }
    let ours = texts.iter().map(|(kind, raw)| (*kind, value(raw).unwrap()));
    let theirs = TEXTS.iter().filter_map(|(kind, place)| {
        let text = whole.pointer(&format!("/choices/0/{place}"))?;
        text.is_string().then(|| (*kind, text.clone()))
    });
    assert!(ours.eq(theirs), "the texts of {json}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        cases: 3000,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn valid_chunks_give_serde_s_values(runs in vec(run_of_chunks(), 1..4)) {
        let mut parser = ChunkParser::default();
        for json in runs.concat() {
            assert_agrees_with_serde(&mut parser, &json);
        }
    }

    #[test]
    fn damaged_chunks_fare_as_in_a_full_parse(
        shape in 0..SHAPES.len(),
        values in values(),
        edits in vec((any::<Index>(), edit()), 1..3),
    ) {
        let mut json = SHAPES[shape](&values).to_string().into_bytes();
        let mut primed = ChunkParser::default();
        primed.parse(&json).unwrap();
        for (place, edit) in edits {
            damage(&mut json, place, edit);
        }
        let fast = primed.parse(&json).ok().map(fields);
        let full = ChunkParser::default().parse(&json).ok().map(fields);
        prop_assert_eq!(fast, full);
    }

    #[test]
    fn one_long_read_gives_what_short_ones_do(
        shape in 0..SHAPES.len(),
        mut run in vec(values(), 2..8),
        counts_rise in any::<bool>(),
        edits in vec((any::<Index>(), any::<Index>(), edit()), 0..2),
    ) {
        if counts_rise {
            run.sort_by_key(|values| values.count);
        }
        let ms = run[0].ms;
        let event = |values| format!("data: {}\n\n", SHAPES[shape](&Values { ms, ..values }));
        let mut events: Vec<_> = run.into_iter().map(event).map(String::into_bytes).collect();
        for (event, place, edit) in edits {
            damage(event.get_mut(&mut events), place, edit);
        }
        let in_one_read = observe(Api::Chunks, &events, usize::MAX);
        prop_assert_eq!(in_one_read, observe(Api::Chunks, &events, SHORT_READ));
    }

    #[test]
    fn typed_events_give_serde_s_texts(
        shape in select(&TYPED_SHAPES[..]),
        run in vec(values(), 2..8),
        read_bytes in select(&[SHORT_READ, usize::MAX][..]),
    ) {
        let events: Vec<_> = run.iter().map(shape.write).collect();
        let text_of = |event: &Value| event.pointer(shape.text).unwrap().as_str().unwrap().to_owned();
        let theirs: Vec<_> = events.iter().map(text_of).filter(|text| !text.is_empty()).collect();
        let mut seen = observe(shape.api, &Vec::from_iter(events.iter().map(named)), read_bytes);
        prop_assert_eq!(seen.chunk_ns.len(), theirs.len());
        prop_assert_eq!(seen.first_answer_ns.is_some(), shape.is_answer && !theirs.is_empty());
        let mut ours = String::new();
        let keep = |text: &str| {
            text.clone_into(&mut ours);
            Ok::<_, ()>(1)
        };
        seen.count_text(keep).unwrap();
        prop_assert_eq!(ours, theirs.concat());
    }

    #[test]
    fn damaged_typed_events_fare_as_in_a_full_parse(
        shape in select(&TYPED_SHAPES[..]),
        run in vec(values(), 3..6),
        edits in vec((any::<Index>(), edit()), 1..3),
    ) {
        let mut events: Vec<_> = run.iter().map(shape.write).map(|event| named(&event)).collect();
        for (place, edit) in edits {
            damage(events.last_mut().unwrap(), place, edit);
        }
        let by_pattern = observe(shape.api, &events, usize::MAX);
        prop_assert_eq!(&by_pattern, &observe(shape.api, &events, SHORT_READ));
        // A new thread knows no shape, and is taught none that could fit if the rest have spaces.
        let (_, earlier) = events.split_last_mut().unwrap();
        for event in earlier {
            let brace = event.iter().position(|&byte| byte == b'{').unwrap();
            event.splice(brace + 1..brace + 1, *b"    ");
        }
        let in_full = std::thread::spawn(move || observe(shape.api, &events, SHORT_READ));
        prop_assert_eq!(by_pattern, in_full.join().unwrap());
    }
}

#[test]
fn a_steady_reply_is_parsed_in_full_only_once() {
    for (index, shape) in SHAPES[..STEADY_SHAPES].iter().enumerate() {
        let mut parser = ChunkParser::default();
        for count in 1..200 {
            let chunk = shape(&Values {
                text: format!("é\n{count}"),
                count,
                ms: f64::from(count) / 7.0,
                ids: vec![count; 1 + count as usize % 3],
            });
            parser.parse(chunk.to_string().as_bytes()).unwrap();
        }
        assert_eq!(parser.full_parses, 1, "shape {index}");
    }
}
