//! From a response's bytes to its tokens and outcome, with times that the test sets.

use std::path::Path;

use llmload_core::clock::Arrival;
use llmload_core::failure::Kind;
use llmload_core::wire::observed::{CountedBy, Observed};
use llmload_core::wire::reply::Reply;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HEAD: &str = "HTTP/1.1 200 OK\r\n\r\n";
const FINISH: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";

fn read_timed<B: AsRef<[u8]>>(
    reads: impl IntoIterator<Item = (i64, B)>,
    tokens_per_chunk: f64,
) -> Observed {
    let mut reply = Reply::new(true, 1000);
    for (ns, bytes) in reads {
        reply.feed(
            bytes.as_ref(),
            Arrival {
                ns,
                read_ns: ns + 1,
                by_kernel: true,
            },
        );
    }
    reply.close(None);
    reply.into_observed(tokens_per_chunk)
}

/// Event `i` arrives at time `i + 1`.
fn read(events: &[&str]) -> Observed {
    read_timed((0..).zip([HEAD].iter().chain(events)), 1.0)
}

fn delta(fields: &str) -> String {
    format!("data: {{\"choices\":[{{\"delta\":{{{fields}}}}}]}}\n\n")
}

fn counted(text: &str, count: u32) -> String {
    format!(
        "data: {{\"choices\":[{{\"delta\":{{\"content\":\"{text}\"}}}}],\"usage\":{{\"completion_tokens\":{count}}}}}\n\n"
    )
}

fn total(count: u32) -> String {
    format!("data: {{\"choices\":[],\"usage\":{{\"completion_tokens\":{count}}}}}\n\n")
}

fn capture(name: &str) -> String {
    std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/captures")
            .join(name),
    )
    .unwrap()
}

fn failure(seen: &Observed) -> (Kind, &str) {
    seen.failure
        .as_ref()
        .map(|failure| (failure.kind, failure.message.as_str()))
        .expect("a failure")
}

const ENGINES: [&str; 3] = ["vllm-0.32.0", "sglang-0.5.23", "llama.cpp-b9222"];

#[test]
fn every_real_engine_s_stream_gives_its_eight_tokens() {
    let streams = [
        ("chat-stream", 38, CountedBy::Running),
        ("chat-stream-plain", 38, CountedBy::Total),
        ("completions-stream", 4, CountedBy::Running),
    ];
    for engine in ENGINES {
        for (name, prompt, counted_by) in streams {
            let seen = read(&[&capture(&format!("{engine}/{name}.sse"))]);
            assert_eq!(
                (&seen.failure, &seen.chunk_tokens, seen.counted_by),
                (&None, &vec![1; 8], counted_by),
                "{engine} {name}"
            );
            assert_eq!(
                (seen.prompt_tokens, seen.finish_reason.as_deref()),
                (Some(prompt), Some("length"))
            );
        }
    }
}

#[test]
fn reasoning_is_counted_where_it_was_made_however_the_usage_has_it() {
    let (thought, word) = (delta(r#""reasoning":"hm""#), delta(r#""content":"word""#));
    let tokens = |chunks: &[&str], total: &str, reasoning: u32| {
        let usage = format!(
            r#""completion_tokens":{total},"completion_tokens_details":{{"reasoning_tokens":{reasoning}}}"#
        );
        let usage = format!("data: {{\"usage\":{{{usage}}}}}\n\n");
        read(&[chunks, &[FINISH, &usage]].concat()).chunk_tokens
    };
    assert_eq!(
        tokens(&[&word, &word, &word], "13", 10),
        [11, 1, 1],
        "counted and not streamed"
    );
    assert_eq!(
        tokens(&[&thought, &thought, &word], "1", 2),
        [1, 1, 1],
        "streamed and not counted"
    );
    assert_eq!(
        tokens(&[&thought, &thought, &word], "6.0", 4),
        [2, 2, 2],
        "both"
    );
    assert_eq!(
        tokens(&[&word, &word, &word], "3", 2),
        [1, 1, 1],
        "streamed as content"
    );
}

#[test]
fn a_silent_stream_s_tokens_arrive_late_and_token_ids_cure_it() {
    assert_eq!(
        read(&[&capture("vllm-0.32.0/silent-stream.sse")]).chunk_tokens,
        [1, 1, 1, 1, 1, 1, 34]
    );
    assert_eq!(
        read(&[&capture("vllm-0.32.0/silent-fixed-by-token-ids.sse")]).chunk_tokens,
        [1; 40]
    );
    assert_eq!(
        read(&[&capture("sglang-0.5.23/silent-stream.sse")]).output_tokens,
        40
    );
}

#[test]
fn role_and_empty_chunks_are_not_tokens() {
    let empty = "data: {\"choices\":null,\"usage\":null}\n\ndata: {\"choices\":[]}\n\n";
    let role = delta(r#""role":"assistant","content":"""#);
    let seen = read(&[
        empty,
        &role,
        &delta(r#""content":null"#),
        &delta(r#""content":"a""#),
        FINISH,
        empty,
    ]);
    assert_eq!((seen.chunk_ns, seen.failure), (vec![4], None));
}

#[test]
fn reasoning_and_tool_calls_are_tokens_but_reasoning_is_no_answer() {
    let tool = delta(r#""tool_calls":[{"function":{"name":null,"arguments":"{"}}]"#);
    let seen = read(&[
        &delta(r#""reasoning":"a""#),
        &delta(r#""reasoning_content":"b""#),
        &tool,
        FINISH,
    ]);
    assert_eq!(
        (seen.chunk_ns, seen.first_answer_ns),
        (vec![1, 2, 3], Some(3))
    );
    let inline =
        ["<think>", "hm", "</think>", "Yes"].map(|text| delta(&format!("\"content\":\"{text}\"")));
    assert_eq!(
        read(&inline.each_ref().map(String::as_str)).first_answer_ns,
        Some(4)
    );
}

#[test]
fn a_running_count_is_read_by_its_differences() {
    let seen = read(&[
        &counted("a", 4),
        &counted("b", 4),
        &counted("c", 7),
        FINISH,
        &total(7),
    ]);
    assert_eq!((seen.chunk_ns, seen.chunk_tokens), (vec![1, 3], vec![4, 3]));
}

#[test]
fn a_final_count_is_spread_over_the_chunks_and_adds_no_sample() {
    let text = delta(r#""content":"abcd""#);
    let seen = read(&[&text, &text, &text, FINISH, &total(12)]);
    assert_eq!(
        (seen.chunk_ns, seen.chunk_tokens, seen.counted_by),
        (vec![1, 2, 3], vec![4, 4, 4], CountedBy::Total)
    );
    let uncounted = read_timed([(0, HEAD), (1, &text), (2, &text)], 2.5);
    assert_eq!(
        (uncounted.output_tokens, uncounted.counted_by),
        (5, CountedBy::Chunks)
    );
}

#[test]
fn a_swallowed_token_is_timed_by_the_end_of_its_request() {
    let seen = read(&[&delta(r#""role":"assistant""#), FINISH, &total(1)]);
    assert_eq!((seen.chunk_ns, seen.output_tokens), (vec![2], 1));
}

#[test]
fn failures_are_not_successes() {
    let (text, done) = (delta(r#""content":"a""#), "data: [DONE]\n\n");
    let error = "data: {\"error\":{\"message\":\"out of memory\"}}\n\n";
    assert_eq!(
        failure(&read(&[&text, error, done])),
        (Kind::Stream, "out of memory")
    );
    assert_eq!(
        failure(&read(&[&text, FINISH, error])),
        (Kind::Stream, "out of memory")
    );
    assert_eq!(
        failure(&read(&["{\"error\":\"no capacity\"}"])),
        (Kind::Stream, "no capacity")
    );
    assert_eq!(
        failure(&read(&[
            "data: {\"object\":\"error\",\"message\":\"flat\"}\n\n"
        ])),
        (Kind::Stream, "flat")
    );
    assert_eq!(
        failure(&read(&["event: error\ndata: overloaded\n\n"])),
        (Kind::Stream, "overloaded")
    );
    assert_eq!(
        failure(&read(&[&text, &FINISH.replace("stop", "abort")])).0,
        Kind::Stream
    );
    assert_eq!(failure(&read(&[&text, &text])).0, Kind::CutShort);
    assert_eq!(failure(&read(&[&text, done])).0, Kind::CutShort);
    assert_eq!(
        failure(&read(&["data: {\"choices\":[\n\n"])).0,
        Kind::Protocol
    );
    let overflow = read(&[&capture("llama.cpp-b9222/error-kv-full-stream-tail.sse")]);
    assert_eq!(
        failure(&overflow),
        (Kind::Stream, "Context size has been exceeded.")
    );
}

#[test]
fn each_engine_s_refusal_keeps_its_message() {
    for engine in ENGINES {
        let seen = read_timed(
            [
                (0, "HTTP/1.1 400 Bad\r\n\r\n"),
                (1, &capture(&format!("{engine}/error-too-long.json"))),
            ],
            1.0,
        );
        let (kind, message) = failure(&seen);
        assert!(
            kind == Kind::Status && message.contains("context") && !message.contains('{'),
            "{message}"
        );
    }
}

#[test]
fn half_a_character_is_still_a_token() {
    let seen = read_timed(
        [
            (0, HEAD.as_bytes()),
            (1, b"data: {\"choices\":[{\"text\":\"\xF0\x9F\"}]}\n\n"),
            (2, FINISH.as_bytes()),
        ],
        1.0,
    );
    assert_eq!((seen.output_tokens, seen.failure), (1, None));
}

#[test]
fn a_loop_scores_high_and_prose_low() {
    let score = |words: Vec<String>| {
        let events: Vec<_> = words
            .iter()
            .map(|word| delta(&format!("\"content\":\" {word}\"")))
            .collect();
        read(&events.iter().map(String::as_str).collect::<Vec<_>>())
            .repetition
            .unwrap()
    };
    assert!(score((0..900).map(|n| format!("w{}", n % 40)).collect()) > 0.9);
    assert!(score((0..900).map(|n| format!("w{}", n * 7919)).collect()) < 0.01);
}

fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let mut wire =
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            .to_vec();
    for piece in body.chunks(size) {
        wire.extend(
            [
                format!("{:X};x=y\r\n", piece.len()).as_bytes(),
                piece,
                b"\r\n",
            ]
            .concat(),
        );
    }
    [&wire[..], b"0\r\nTrailer: x\r\n\r\n"].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn spelling_and_cutting_change_nothing(
        engine in prop::sample::select(&ENGINES[..]),
        name in prop::sample::select(&["chat-stream", "chat-stream-plain", "completions-stream"][..]),
        line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        opening in prop::sample::select(&["data:", "data: ", ": ping\n\ndata: ", "id: 7\nevent: message\ndata:\ndata: "][..]),
        mark in prop::sample::select(&["", "\u{feff}"][..]),
        http_chunk in 1..2000usize,
        cuts in prop::collection::vec(1..700usize, 1..20),
    ) {
        let plain = capture(&format!("{engine}/{name}.sse"));
        let wire = chunked(format!("{mark}{}", plain.replace("data: ", opening).replace('\n', line_end)).as_bytes(), http_chunk);
        let (mut rest, mut reads) = (&wire[..], Vec::new());
        for &cut in cuts.iter().cycle() {
            let Some(piece) = rest.split_off(..cut.min(rest.len())).filter(|piece| !piece.is_empty()) else { break };
            reads.push((1, piece));
        }
        prop_assert_eq!(read_timed(reads, 1.0), read(&[&plain]));
    }

    #[test]
    fn a_token_has_the_time_of_the_read_that_completed_it(cuts in prop::collection::vec(0..60usize, 1..30)) {
        let events: Vec<_> = (1..=cuts.len() as u32).map(|count| counted("a", count)).collect();
        let halves = events.iter().zip(&cuts).flat_map(|(event, &cut)| <[&str; 2]>::from(event.split_at(cut)));
        let seen = read_timed((0..).zip([HEAD].into_iter().chain(halves)), 1.0);
        prop_assert_eq!(seen.chunk_ns, (1..=cuts.len() as i64).map(|n| 2 * n).collect::<Vec<_>>());
    }
}
