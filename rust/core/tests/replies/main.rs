//! From a response's bytes to its tokens and outcome, with times that the test sets.

mod counts;
mod events;
mod texts;
mod typed;
mod vectors;

use std::path::Path;

use llmload_core::failure::Kind;
use llmload_core::wire::observed::{CountedBy, Observed};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::events::*;

const LENGTH_BOUND: usize = 1312;
const ENGINES: [&str; 3] = ["vllm-0.32.0", "sglang-0.5.23", "llama.cpp-b9222"];

fn capture(engine: &str, name: &str) -> String {
    let captures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/captures");
    std::fs::read_to_string(captures.join(engine).join(name)).unwrap()
}

fn failure(seen: Observed) -> (Kind, String) {
    let failure = seen.failure.expect("a failure");
    (failure.kind, failure.message)
}

#[test]
fn every_real_engine_s_reply_gives_its_eight_tokens() {
    let replies = [
        ("chat-stream.sse", 38, CountedBy::Running),
        ("chat-stream-plain.sse", 38, CountedBy::Total),
        ("completions-stream.sse", 4, CountedBy::Running),
    ];
    for engine in ENGINES {
        for (name, prompt_tokens, counted_by) in replies {
            let seen = read(&[capture(engine, name)]);
            assert_eq!(seen.failure, None, "{engine} {name}");
            assert_eq!(seen.chunk_tokens, [1; 8], "{engine} {name}");
            assert_eq!(seen.counted_by, counted_by, "{engine} {name}");
            assert_eq!(seen.prompt_tokens, Some(prompt_tokens), "{engine} {name}");
            assert_eq!(seen.finish_reason.unwrap(), "length", "{engine} {name}");
        }
    }
}

#[test]
fn reasoning_is_counted_where_it_was_made_however_the_usage_has_it() {
    let thought = delta(r#""reasoning":"hm""#);
    let word = content("word");
    let cases = [
        ("counted, not streamed", &word, "13", 10, [11, 1, 1]),
        ("streamed, not counted", &thought, "1", 2, [1, 1, 1]),
        ("both", &thought, "6.0", 4, [2, 2, 2]),
        ("streamed as content", &word, "3", 2, [1, 1, 1]),
    ];
    for (name, opening, total, reasoning, expected) in cases {
        let details = format!(r#""completion_tokens_details":{{"reasoning_tokens":{reasoning}}}"#);
        let usage = format!(r#""usage":{{"completion_tokens":{total},{details}}}"#);
        let seen = read::<&str>(&[opening, opening, &word, FINISH, &event(&usage)]);
        assert_eq!(seen.chunk_tokens, expected, "{name}");
        let hidden = (name == "counted, not streamed").then_some(10);
        assert_eq!(seen.hidden_tokens, hidden, "{name}");
    }
}

#[test]
fn a_silent_reply_s_tokens_arrive_late_and_token_ids_cure_it() {
    let silent = read(&[capture("vllm-0.32.0", "silent-stream.sse")]);
    assert_eq!(silent.chunk_tokens, [1, 1, 1, 1, 1, 1, 34]);
    let cured = read(&[capture("vllm-0.32.0", "silent-fixed-by-token-ids.sse")]);
    assert_eq!(cured.chunk_tokens, [1; 40]);
    let on_sglang = read(&[capture("sglang-0.5.23", "silent-stream.sse")]);
    assert_eq!(on_sglang.output_tokens, 40);
}

#[test]
fn role_and_empty_chunks_are_not_tokens() {
    let empty = event(r#""choices":null,"usage":null"#) + &event(r#""choices":[]"#);
    let role = delta(r#""role":"assistant","content":"""#);
    let null = delta(r#""content":null"#);
    let seen = read::<&str>(&[&empty, &role, &null, &content("a"), FINISH, &empty]);
    assert_eq!(seen.chunk_ns, [4]);
    assert_eq!(seen.failure, None);
}

#[test]
fn events_of_other_names_and_events_after_the_end_are_not_tokens() {
    let word = content("a");
    let named = |name| format!("event: {name}\n{word}");
    let seen = read::<&str>(&[
        &named("ping"),
        &named("message"),
        &word,
        FINISH,
        DONE,
        &word,
    ]);
    assert_eq!(seen.chunk_ns, [2, 3]);
}

#[test]
fn reasoning_and_tool_calls_are_tokens_but_reasoning_is_no_answer() {
    let fields = [
        r#""reasoning":"a""#,
        r#""reasoning_content":"b""#,
        r#""tool_calls":[{"function":{"name":null,"arguments":"{"}}]"#,
    ];
    let seen = read(&fields.map(delta));
    assert_eq!(seen.chunk_ns, [1, 2, 3]);
    assert_eq!(seen.first_answer_ns, Some(3));
    let inline = read(&["<think>", "hm", "</think>", "Yes"].map(content));
    assert_eq!(inline.first_answer_ns, Some(4));
}

#[test]
fn a_running_count_is_read_by_its_differences() {
    let seen = read::<&str>(&[
        &counted("a", 4),
        &counted("b", 4),
        &counted("c", 7),
        FINISH,
        &total(7),
    ]);
    assert_eq!(seen.chunk_ns, [1, 3]);
    assert_eq!(seen.chunk_tokens, [4, 3]);
}

#[test]
fn a_final_count_is_spread_over_the_chunks_and_adds_no_sample() {
    let text = content("abcd");
    let seen = read::<&str>(&[&text, &text, &text, FINISH, &total(12)]);
    assert_eq!(seen.chunk_ns, [1, 2, 3]);
    assert_eq!(seen.chunk_tokens, [4, 4, 4]);
    assert_eq!(seen.counted_by, CountedBy::Total);
    let uncounted = read_timed([(0, HEAD), (1, &text), (2, &text)], 2.5);
    assert_eq!(uncounted.output_tokens, 5);
    assert_eq!(uncounted.counted_by, CountedBy::Chunks);
}

#[test]
fn a_final_count_follows_the_text_unless_it_is_a_multiple_of_the_chunks() {
    let cases: [(&[usize], usize, &[i32]); 5] = [
        (&[4, 4, 4, 16, 32], 13, &[1, 1, 1, 3, 7]),
        (&[1, 1, 1, 1, 96], 9, &[1, 1, 1, 1, 5]),
        (&[2, 9, 4, 3, 7], 10, &[2, 2, 2, 2, 2]),
        (&[2, 9, 4, 3, 7], 6, &[2, 1, 1, 1, 1]),
        (&[4, 396], 100, &[1, 99]),
    ];
    for (lengths, count, expected) in cases {
        let texts = lengths.iter().map(|&length| content(&"a".repeat(length)));
        let events: Vec<_> = texts.chain([FINISH.to_owned(), total(count)]).collect();
        assert_eq!(read(&events).chunk_tokens, expected, "{lengths:?}");
    }
}

#[test]
fn a_swallowed_token_is_timed_by_the_end_of_its_request() {
    let seen = read::<&str>(&[&delta(r#""role":"assistant""#), FINISH, &total(1)]);
    assert_eq!(seen.chunk_ns, [2]);
    assert_eq!(seen.output_tokens, 1);
}

#[test]
fn an_error_among_the_events_keeps_its_message() {
    let text = content("a");
    let error = event(r#""error":{"message":"out of memory"}"#);
    let flat_error = event(r#""object":"error","message":"flat""#);
    let overflow = capture("llama.cpp-b9222", "error-kv-full-stream-tail.sse");
    let cases: [(&[&str], &str); 7] = [
        (&[&text, &error, DONE], "out of memory"),
        (&[&text, FINISH, &error], "out of memory"),
        (&[r#"{"error":"no capacity"}"#], "no capacity"),
        (&[&flat_error], "flat"),
        (&["event: error\ndata: overloaded\n\n"], "overloaded"),
        (&["error: overloaded\n\n"], "overloaded"),
        (&[&overflow], "Context size has been exceeded."),
    ];
    for (events, message) in cases {
        assert_eq!(failure(read(events)), (Kind::Stream, message.to_owned()));
    }
}

#[test]
fn a_bad_ending_is_no_success() {
    let text = counted("a", 1);
    let aborted = FINISH.replace("stop", "abort");
    let cases = [
        (aborted.as_str(), Kind::Stream),
        (&content("b"), Kind::CutShort),
        (&counted("b", 2), Kind::CutShort),
    ];
    for (ending, expected) in cases {
        let (kind, _) = failure(read::<&str>(&[&text, ending]));
        assert_eq!(kind, expected, "{ending}");
    }
}

#[test]
fn usage_or_done_ends_a_reply_that_has_no_finish_reason() {
    let (a, b) = (content("a"), content("b"));
    let replies: [&[&str]; 5] = [
        &[&a, &b, &total(2), DONE],
        &[&a, &b, &total(2)],
        &[&a, &b, DONE],
        &[&counted("a", 1), &counted("b", 2), &total(2)],
        &[&counted("a", 1), &counted("b", 2), DONE],
    ];
    for events in replies {
        let seen = read(events);
        assert_eq!(
            (seen.failure, seen.finish_reason),
            (None, None),
            "{events:?}"
        );
        assert_eq!(seen.chunk_ns, [1, 2], "{events:?}");
    }
    assert_eq!(read(&[&a, &b, &counted("c", 3)]).failure, None);
    assert_eq!(failure(read(&[&a, &b])).0, Kind::CutShort);
    let now_and_then = [&a, &a, &counted("c", 3), &a, &a, &counted("c", 6)];
    assert_eq!(failure(read(&now_and_then)).0, Kind::CutShort);
    assert_eq!(failure(read(&[DONE])).0, Kind::CutShort);
}

#[test]
fn a_running_count_is_no_ending_where_the_connection_broke() {
    let mut reply = open(EXPECTED, &[counted("a", 1), total(2)]);
    reply.close(Some(Kind::CutShort.because("reset")));
    assert_eq!(failure(reply.into_observed(1.0)).0, Kind::CutShort);
}

#[test]
fn an_event_that_is_no_chunk_is_not_quoted() {
    for data in [
        "private",
        r#""private""#,
        r#"{"choices":"private"}"#,
        r#"{"id":"private"#,
    ] {
        let (kind, message) = failure(read(&[format!("data: {data}\n\n")]));
        assert_eq!(kind, Kind::Protocol);
        assert!(message.starts_with("an event is not a JSON chunk"));
        assert!(!message.contains("private"), "{message}");
    }
}

#[test]
fn a_reply_fails_just_past_its_length_bound() {
    type OfLength = fn(usize) -> String;
    let replies: [(&str, OfLength); 4] = [
        ("no count", |length| content("a").repeat(length)),
        ("a running count", |length| counted("a", length)),
        ("a stuck count", |length| counted("a", 1).repeat(length)),
        ("text after the finish", |length| {
            counted("a", 1) + FINISH + &content("a").repeat(length - 1)
        }),
    ];
    for (name, reply_of) in replies {
        let longest = read::<&str>(&[&reply_of(LENGTH_BOUND), FINISH]);
        assert_eq!(longest.failure, None, "{name}");
        let (kind, message) = failure(read::<&str>(&[&reply_of(LENGTH_BOUND + 1), FINISH]));
        assert_eq!(kind, Kind::Limit, "{name}");
        assert!(message.contains(&format!("{LENGTH_BOUND} tokens")));
        assert!(message.ends_with("the server ignores max_tokens"));
    }
}

#[test]
fn each_engine_s_refusal_keeps_its_message() {
    for engine in ENGINES {
        let body = capture(engine, "error-too-long.json");
        let seen = read_timed([(0, "HTTP/1.1 400 Bad\r\n\r\n"), (1, &body)], 1.0);
        let (kind, message) = failure(seen);
        assert_eq!(kind, Kind::Status);
        assert!(message.contains("context"), "{message}");
        assert!(!message.contains('{'), "{message}");
    }
}

#[test]
fn half_a_character_is_still_a_token() {
    let half = b"data: {\"choices\":[{\"text\":\"\xF0\x9F\"}]}\n\n";
    let reads = [HEAD.as_bytes(), half, FINISH.as_bytes()];
    let seen = read_timed((0..).zip(reads), 1.0);
    assert_eq!(seen.output_tokens, 1);
    assert_eq!(seen.failure, None);
}

#[test]
fn a_loop_scores_high_and_prose_low() {
    let score = |word_at: fn(usize) -> usize| {
        let words = (0..900).map(|place| content(&format!(" w{}", word_at(place))));
        read(&words.collect::<Vec<_>>()).repetition.unwrap()
    };
    assert!(score(|place| place % 40) > 0.9);
    assert!(score(|place| place * 7919) < 0.01);
}

/// A whole response, with every optional part of HTTP's chunked framing.
fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let mut wire = b"HTTP/1.1 100 Continue\r\n\r\n".to_vec();
    wire.extend(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    for piece in body.chunks(size) {
        wire.extend(format!("{:X};x=y\r\n", piece.len()).bytes());
        wire.extend(piece);
        wire.extend(b"\r\n");
    }
    wire.extend(b"0\r\nTrailer: x\r\n\r\n");
    wire
}

fn cut_up<'a>(mut rest: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    for &size in sizes.iter().cycle() {
        if rest.is_empty() {
            break;
        }
        pieces.extend(rest.split_off(..size.min(rest.len())));
    }
    pieces
}

const CAPTURES: &[&str] = &[
    "chat-stream.sse",
    "chat-stream-plain.sse",
    "completions-stream.sse",
];
const LINE_ENDS: &[&str] = &["\n", "\r\n", "\r"];
const BYTE_ORDER_MARKS: &[&str] = &["", "\u{feff}"];
const EVENT_OPENINGS: &[&str] = &[
    "data:",
    "data: ",
    ": ping\n\ndata: ",
    "id: 7\nevent: message\ndata:\ndata: ",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 400,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn spelling_and_cutting_change_nothing(
        engine in select(&ENGINES[..]),
        name in select(CAPTURES),
        line_end in select(LINE_ENDS),
        opening in select(EVENT_OPENINGS),
        mark in select(BYTE_ORDER_MARKS),
        http_chunk_size in 1..2000usize,
        read_sizes in vec(1..700usize, 1..20),
    ) {
        let plain = capture(engine, name);
        let respelt = plain.replace("data: ", opening).replace('\n', line_end);
        let wire = chunked(format!("{mark}{respelt}").as_bytes(), http_chunk_size);
        let reads = cut_up(&wire, &read_sizes).into_iter().map(|piece| (1, piece));
        prop_assert_eq!(read_timed(reads, 1.0), read(&[plain]));
    }

    #[test]
    fn any_counts_give_chunks_that_add_up(
        events in vec((0..6usize, select(&[0, 1, 2, 3, 9, 100, 999_999_999][..]), 0..12u8), 0..40),
    ) {
        let write = |&(length, count, kind): &(usize, usize, u8)| match kind {
            0 => FINISH.to_owned(),
            1 => event(&format!(r#""usage":{{"reasoning_tokens":{count}}}"#)),
            2 => delta(r#""reasoning":"hm""#),
            _ => counted(&"a".repeat(length), count),
        };
        let seen = read(&events.iter().map(write).collect::<Vec<_>>());
        let tokens = seen.chunk_tokens.iter().copied().map(i64::from);
        prop_assert_eq!(tokens.sum::<i64>(), seen.output_tokens);
        prop_assert_eq!(seen.chunk_ns.len(), seen.chunk_tokens.len());
        prop_assert!(seen.chunk_ns.is_sorted() && seen.chunk_tokens.iter().all(|&one| one > 0));
        prop_assert!(seen.hidden_tokens <= seen.chunk_tokens.first().copied());
    }

    #[test]
    fn a_token_has_the_time_of_the_read_that_completed_it(cuts in vec(0..60usize, 1..30)) {
        let mut halves = Vec::new();
        for (count, &cut) in (1..).zip(&cuts) {
            let mut first_half = counted("a", count);
            let second_half = first_half.split_off(cut);
            halves.extend([first_half, second_half]);
        }
        let second_halves_ns: Vec<_> = (1..=cuts.len() as i64).map(|token| 2 * token).collect();
        prop_assert_eq!(read(&halves).chunk_ns, second_halves_ns);
    }
}
