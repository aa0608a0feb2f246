//! Replies in the Responses and Messages APIs: real ones, and those that no engine here sends.

use llmload_core::failure::Kind;
use llmload_core::wire::api::Api;
use llmload_core::wire::observed::{CountedBy, Observed};
use llmload_core::wire::reply::Expected;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::events::{EXPECTED, fed, open};
use crate::{LINE_ENDS, capture, chunked, cut_up, failure};

const VLLM: &str = "vllm-0.32.0";
const LLAMA_CPP: &str = "llama.cpp-b9222";
const APIS: [(Api, &str); 2] = [(Api::Responses, "responses"), (Api::Messages, "messages")];
/// What the captures asked for.
const MAX_TOKENS: i64 = 8;

fn expected(api: Api) -> Expected {
    Expected {
        api,
        max_tokens: MAX_TOKENS,
        ..EXPECTED
    }
}

fn read<E: AsRef<str>>(api: Api, events: &[E]) -> Observed {
    let mut reply = open(expected(api), events);
    reply.close(None);
    reply.into_observed(1.0)
}

fn event(kind: &str, mut fields: Value) -> String {
    fields["type"] = kind.into();
    format!("event: {kind}\ndata: {fields}\n\n")
}

fn response_text() -> String {
    event("response.output_text.delta", json!({"delta": "a"}))
}

fn message_text() -> String {
    let delta = json!({"type": "text_delta", "text": "a"});
    event("content_block_delta", json!({"delta": delta}))
}

#[test]
fn each_real_reply_gives_its_eight_tokens_and_its_text_once() {
    for engine in [VLLM, LLAMA_CPP] {
        for (api, name) in APIS {
            let wire = capture(engine, &format!("{name}-stream.sse"));
            let history = open(expected(api), &[&wire]).text_for_history();
            assert_eq!(history, b"The river. It's a story of", "{engine} {name}");
            let seen = read(api, &[wire]);
            assert_eq!(seen.failure, None, "{engine} {name}");
            assert_eq!(seen.chunk_tokens, [1; 8], "{engine} {name}");
            assert_eq!(seen.counted_by, CountedBy::Total, "{engine} {name}");
            assert_eq!(seen.prompt_tokens, Some(39), "{engine} {name}");
            assert_eq!(seen.finish_reason.unwrap(), "length", "{engine} {name}");
            assert!(seen.response_id.is_some(), "{engine} {name}");
        }
    }
}

#[test]
fn a_prompt_s_size_includes_its_cached_tokens() {
    for (engine, cached) in [(VLLM, 256), (LLAMA_CPP, 355)] {
        for (api, name) in APIS {
            let seen = read(api, &[capture(engine, &format!("{name}-cached.sse"))]);
            let sizes = (seen.prompt_tokens, seen.cached_tokens);
            assert_eq!(sizes, (Some(356), Some(cached)), "{engine} {name}");
        }
    }
}

#[test]
fn the_last_usage_of_a_message_replaces_only_what_it_knows() {
    let first = json!({
        "input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25,
        "output_tokens": 1,
    });
    let start = event("message_start", json!({"message": {"usage": first}}));
    for last in [
        json!({"output_tokens": 3}),
        json!({"output_tokens": 3, "input_tokens": 5}),
        json!({"output_tokens": 3, "input_tokens": 0, "cache_read_input_tokens": 0}),
    ] {
        let fields = json!({"delta": {"stop_reason": "end_turn"}, "usage": last});
        let text = message_text();
        let end = event("message_delta", fields);
        let seen = read(Api::Messages, &[&start, &text, &text, &text, &end]);
        let sizes = (seen.prompt_tokens, seen.cached_tokens);
        assert_eq!(sizes, (Some(100), Some(70)), "{last}");
        assert_eq!(seen.chunk_ns, [2, 3, 4], "{last}");
        assert_eq!(seen.finish_reason.unwrap(), "stop");
    }
}

#[test]
fn reasoning_is_tokens_but_no_answer_and_a_signature_is_neither() {
    let captures = ["responses-reasoning.sse", "messages-thinking.sse"];
    for ((api, _), name) in APIS.into_iter().zip(captures) {
        let seen = read(api, &[capture(VLLM, name)]);
        assert_eq!(seen.chunk_tokens, [1; 8], "{name}");
        assert_eq!(seen.text_bytes, 31, "{name}");
        assert_eq!((seen.first_answer_ns, seen.hidden_tokens), (None, None));
    }
}

#[test]
fn a_tool_s_name_and_arguments_are_tokens() {
    for (api, name) in APIS {
        let seen = read(api, &[capture(VLLM, &format!("{name}-tool.sse"))]);
        assert_eq!(
            (seen.chunk_ns.len(), seen.output_tokens),
            (17, 40),
            "{name}"
        );
        assert_eq!(seen.first_answer_ns, Some(1), "{name}");
    }
}

#[test]
fn reasoning_that_a_response_only_counts_is_hidden() {
    let usage = json!({"output_tokens": 7, "output_tokens_details": {"reasoning_tokens": 5}});
    let end = event("response.completed", json!({"response": {"usage": usage}}));
    let seen = read(Api::Responses, &[response_text(), response_text(), end]);
    assert_eq!(
        (seen.chunk_tokens, seen.hidden_tokens),
        (vec![6, 1], Some(5))
    );
}

#[test]
fn a_response_that_is_incomplete_is_a_success() {
    let cases = [
        (
            "incomplete",
            json!({"reason": "max_output_tokens"}),
            "length",
        ),
        ("incomplete", Value::Null, "length"),
        (
            "incomplete",
            json!({"reason": "content_filter"}),
            "content_filter",
        ),
        ("completed", Value::Null, "stop"),
    ];
    for (kind, details, reason) in cases {
        let response = json!({"incomplete_details": details, "usage": {"output_tokens": 1}});
        let end = event(&format!("response.{kind}"), json!({"response": response}));
        let seen = read(Api::Responses, &[response_text(), end]);
        assert_eq!((seen.failure, seen.output_tokens), (None, 1));
        assert_eq!(seen.finish_reason.unwrap(), reason);
    }
}

#[test]
fn an_error_fails_the_reply_whatever_follows() {
    let error = json!({"message": "overloaded"});
    let stop = event("message_stop", json!({}));
    let failed = event("response.failed", json!({"response": {"error": error}}));
    let nested = event("error", json!({"error": error}));
    let unnamed = format!("data: {}\n\n", json!({"error": error}));
    let cases = [
        (Api::Messages, [message_text(), nested, stop.clone()]),
        (Api::Messages, [message_text(), unnamed.clone(), stop]),
        (Api::Responses, [response_text(), failed, String::new()]),
        (Api::Responses, [response_text(), unnamed, String::new()]),
        (
            Api::Responses,
            [response_text(), event("error", error), String::new()],
        ),
    ];
    for (api, events) in cases {
        let told = (Kind::Stream, "overloaded".to_owned());
        assert_eq!(failure(read(api, &events)), told, "{events:?}");
    }
    let silent = event(
        "response.completed",
        json!({"response": {"status": "failed"}}),
    );
    let seen = read(Api::Responses, &[response_text(), silent]);
    assert_eq!(failure(seen).0, Kind::Stream);
}

#[test]
fn a_reply_with_no_closing_event_was_cut_short() {
    for (api, name) in APIS {
        let wire = capture(VLLM, &format!("{name}-stream.sse"));
        let closing = wire.find("event: message_delta").or(wire.rfind("event: "));
        for gateway_s_end in ["", "data: [DONE]\n\n"] {
            let seen = read(
                api,
                &[&format!("{}{gateway_s_end}", &wire[..closing.unwrap()])],
            );
            assert_eq!(failure(seen).0, Kind::CutShort, "{name}");
        }
    }
}

#[test]
fn each_engine_s_refusal_keeps_its_message() {
    for engine in [VLLM, LLAMA_CPP] {
        for (api, name) in APIS {
            let body = capture(engine, &format!("{name}-too-long.json"));
            let mut reply = fed(expected(api), [(0, "HTTP/1.1 400 Bad\r\n\r\n"), (1, &body)]);
            reply.close(None);
            let (kind, message) = failure(reply.into_observed(1.0));
            assert_eq!(kind, Kind::Status);
            assert!(
                message.contains("context") && !message.contains('{'),
                "{message}"
            );
        }
    }
}

/// A gateway may send only the data.
fn without_names(wire: &str) -> String {
    let lines = wire.split_inclusive('\n');
    lines.filter(|line| !line.starts_with("event:")).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        cases: 300,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn spelling_and_cutting_change_nothing(
        engine in select(&[VLLM, LLAMA_CPP][..]),
        (api, name) in select(&APIS[..]),
        line_end in select(LINE_ENDS),
        has_names in any::<bool>(),
        space in select(&[":", ": "][..]),
        http_chunk_size in 1..2000usize,
        read_sizes in vec(1..5000usize, 1..20),
    ) {
        let plain = capture(engine, &format!("{name}-stream.sse"));
        let named = if has_names { plain.clone() } else { without_names(&plain) };
        let respelt = named.replace(": ", space).replace('\n', line_end);
        let wire = chunked(respelt.as_bytes(), http_chunk_size);
        let reads = cut_up(&wire, &read_sizes).into_iter().map(|piece| (1, piece));
        let mut reply = fed(expected(api), reads);
        reply.close(None);
        prop_assert_eq!(reply.into_observed(1.0), read(api, &[plain]));
    }
}
