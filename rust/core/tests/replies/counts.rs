//! What a server's counts are counts of, and where they lie.

use llmload_core::wire::observed::{CountedBy, Observed};
use llmload_core::wire::reply::Expected;

use crate::events::*;

const WORD: &str = " word";

/// A chunk of each size in tokens, with the count that `count_of` gives for that size.
fn chunks(sizes: &[usize], mut count_of: impl FnMut(usize) -> usize) -> Vec<String> {
    let chunk = |&size| counted(&WORD.repeat(size), count_of(size));
    sizes.iter().map(chunk).collect()
}

fn summed(sizes: &[usize], mut sum: usize) -> Vec<String> {
    chunks(sizes, |size| {
        sum += size;
        sum
    })
}

fn ended(events: &[String], ending: &[&str]) -> Observed {
    let events = events.iter().map(String::as_str);
    read(&events.chain(ending.iter().copied()).collect::<Vec<_>>())
}

fn cut(expected: Expected, events: &[String]) -> Observed {
    open(expected, events).into_observed(1.0)
}

fn tokens(seen: &Observed) -> Vec<usize> {
    seen.chunk_tokens.iter().map(|&one| one as usize).collect()
}

fn usage(fields: &str) -> String {
    event(&format!(r#""choices":[],"usage":{{{fields}}}"#))
}

fn with_reasoning(total: usize, reasoning: usize) -> String {
    usage(&format!(
        r#""completion_tokens":{total},"completion_tokens_details":{{"reasoning_tokens":{reasoning}}}"#
    ))
}

#[test]
fn own_counts_and_sums_give_the_same_tokens_however_the_reply_ends() {
    let growing = [vec![1; 20], vec![4; 10]].concat();
    let varied = [1, 2, 3, 4, 1, 3, 2].repeat(5);
    for sizes in [
        vec![1; 98],
        vec![4; 24],
        vec![1, 4, 4, 4, 4],
        growing,
        varied,
    ] {
        let whole = total(sizes.iter().sum());
        let own = chunks(&sizes, |size| size);
        let last_again = total(sizes[sizes.len() - 1]);
        assert_eq!(tokens(&ended(&own, &[FINISH, &last_again])), sizes);
        for events in [own, summed(&sizes, 0)] {
            let endings = [
                ended(&events, &[FINISH, &whole]),
                ended(&events, &[FINISH]),
                cut(EXPECTED, &events),
            ];
            for seen in endings {
                assert_eq!(tokens(&seen), sizes);
                assert_eq!(seen.counted_by, CountedBy::Running);
            }
        }
    }
}

#[test]
fn the_live_count_follows_own_counts() {
    let reply = open(EXPECTED, &chunks(&[3; 30], |size| size));
    assert_eq!(reply.seen().output_tokens, 90);
}

#[test]
fn a_total_tells_own_counts_that_rise_by_chance() {
    let own = chunks(&[1, 2, 4], |size| size);
    assert_eq!(tokens(&ended(&own, &[FINISH, &total(7)])), [1, 2, 4]);
}

#[test]
fn the_last_chunk_may_hold_the_total_in_place_of_its_own_count() {
    let last =
        r#""choices":[{"text":" a b","finish_reason":"stop"}],"usage":{"completion_tokens":12}"#;
    let seen = ended(&chunks(&[2; 5], |size| size), &[&event(last)]);
    assert_eq!(tokens(&seen), [2; 6]);
}

#[test]
fn a_sum_may_repeat_or_come_in_events_of_its_own() {
    let repeated: Vec<_> = (2..42).map(|piece| counted("ab", piece / 2)).collect();
    assert_eq!(tokens(&cut(EXPECTED, &repeated)), [1; 20]);
    let apart: Vec<_> = (1..=30).map(|sum| content(WORD) + &total(sum)).collect();
    assert_eq!(tokens(&cut(EXPECTED, &apart)), [1; 30]);
}

#[test]
fn a_count_that_is_constant_until_the_end_is_no_count() {
    for constant in [0, 1, 60, 100] {
        let events = chunks(&[3; 20], |_| constant);
        let seen = ended(&events, &[FINISH, &total(60)]);
        assert_eq!(tokens(&seen), [3; 20], "{constant}");
        assert_eq!(seen.counted_by, CountedBy::Total, "{constant}");
        let later = Expected {
            doubts_constant_count: seen.refutes_constant_count,
            ..EXPECTED
        };
        assert_eq!(
            cut(later, &events).counted_by,
            CountedBy::Chunks,
            "{constant}"
        );
    }
}

#[test]
fn a_count_that_only_opens_the_reply_is_no_token() {
    let text = content(WORD);
    let seen = read::<&str>(&[&total(1), &text, &text, &text, FINISH, &total(3)]);
    assert_eq!(seen.chunk_ns, [2, 3, 4]);
    assert_eq!(seen.counted_by, CountedBy::Total);
}

#[test]
fn unstreamed_reasoning_lies_in_the_first_chunk_wherever_the_count_jumps() {
    for length in [5, 40] {
        let sizes = vec![1; length];
        let ending = with_reasoning(1000 + length, 1000);
        let beside = usage(&format!(
            r#""prompt_tokens":9,"completion_tokens":{length},"total_tokens":{},"reasoning_tokens":1000"#,
            1009 + length
        ));
        let streams = [
            summed(&sizes, 1000),
            summed(&sizes, 0),
            chunks(&sizes, |size| size),
            vec![content(WORD); length],
        ];
        for events in streams {
            for ending in [&ending, &beside] {
                let seen = ended(&events, &[FINISH, ending]);
                assert_eq!(seen.hidden_tokens, Some(1000));
                assert_eq!(tokens(&seen), [&[1001], &sizes[1..]].concat());
            }
        }
    }
}

#[test]
fn reasoning_is_hidden_only_if_the_usage_says_so_and_it_had_no_time() {
    let unexplained = ended(&summed(&[1; 5], 90), &[FINISH, &total(95)]);
    assert_eq!(unexplained.hidden_tokens, None);
    let silent: Vec<_> = (1..=30).map(total).collect();
    let timed = ended(
        &silent,
        &[&counted("a", 31), FINISH, &with_reasoning(31, 30)],
    );
    assert_eq!(timed.hidden_tokens, None);
    assert_eq!(tokens(&timed), [1; 31]);
    let nothing_else = read(&[FINISH, &with_reasoning(50, 50)]);
    assert_eq!(nothing_else.hidden_tokens, Some(50));
    assert_eq!(nothing_else.output_tokens, 50);
}

#[test]
fn a_summary_stands_for_only_its_own_tokens() {
    let summary = delta(r#""reasoning_details":[{"type":"reasoning.summary","summary":" plan"}]"#);
    let word = content(WORD);
    let seen = read::<&str>(&[
        &summary,
        &summary,
        &word,
        &word,
        FINISH,
        &with_reasoning(502, 500),
    ]);
    assert_eq!(seen.hidden_tokens, Some(498));
    assert_eq!(tokens(&seen), [499, 1, 1, 1]);
}

#[test]
fn reasoning_is_given_the_time_in_which_its_summary_came() {
    let summary = delta(r#""reasoning":" plan""#);
    for (reasoning, hidden) in [(40, 0), (100, 60)] {
        // A token takes 20 ms, and a chunk of the summary comes with every tenth.
        let summaries = (0..4).map(|chunk| (1 + 10 * chunk, summary.clone()));
        let answer = (41..=60).map(|step| (step, content(WORD)));
        let ending = [FINISH.to_owned(), with_reasoning(reasoning + 20, reasoning)];
        let reads = [(0, HEAD.to_owned())]
            .into_iter()
            .chain(summaries)
            .chain(answer)
            .chain(ending.map(|event| (60, event)))
            .map(|(step, event)| (step * 20_000_000, event));
        let seen = read_timed(reads, 1.0);
        assert_eq!(seen.hidden_tokens, Some(hidden as i32));
        let expected = [vec![1 + hidden], vec![10; 4], vec![1; 19]].concat();
        assert_eq!(tokens(&seen), expected);
    }
}

#[test]
fn usage_is_read_wherever_it_lies_and_whatever_its_names() {
    let counts = [
        r#""prompt_tokens":9,"completion_tokens":2,"prompt_cache_hit_tokens":6,"prompt_cache_miss_tokens":3"#,
        r#""prompt_tokens":9,"completion_tokens":2,"cached_tokens":6,"prompt_tokens_details":{"cached_tokens":0}"#,
        r#""prompt_tokens":9,"completion_tokens":2,"cache_creation_input_tokens":3,"cache_read_input_tokens":6"#,
        r#""input_tokens":9,"output_tokens":2,"input_tokens_details":{"cached_tokens":6}"#,
        r#""input_tokens":1,"output_tokens":2,"cache_creation_input_tokens":2,"cache_read_input_tokens":6"#,
    ];
    let places = [
        r#""usage":{COUNTS}"#,
        r#""usage":null,"choices":[{"delta":{},"usage":{COUNTS}}]"#,
        r#""usage":{},"x_groq":{"id":"a","usage":{COUNTS}}"#,
    ];
    for fields in places
        .map(|place| counts.map(|counts| place.replace("COUNTS", counts)))
        .concat()
    {
        let seen = read::<&str>(&[&content("ab"), FINISH, &event(&fields)]);
        let read = (seen.prompt_tokens, seen.cached_tokens, seen.output_tokens);
        assert_eq!(read, (Some(9), Some(6), 2), "{fields}");
    }
}

#[test]
fn a_tokenizer_counts_the_joined_text_of_a_reply_that_the_server_did_not() {
    let expected = Expected {
        has_tokenizer: true,
        ..EXPECTED
    };
    let events = [
        delta(r#""reasoning":"a\n\ud83d""#),
        content(r"\ude00 b c d e f g h i"),
    ];
    let mut seen = open(expected, &events).into_observed(0.1);
    let count = |text: &str| (text == "a\n😀 b c d e f g h i").then_some(30).ok_or(());
    seen.count_text(count).unwrap();
    assert_eq!(tokens(&seen), [9, 21]);
    assert_eq!(
        (seen.counted_by, seen.uncounted),
        (CountedBy::Tokenizer, None)
    );
    assert_eq!(cut(expected, &summed(&[1; 3], 0)).uncounted, None);
}

#[test]
fn a_count_whose_name_fits_two_fields_is_read_alike_each_time() {
    let usage = event(r#""usage":{"completion_tokens":9,"cached_reasoning_tokens":6}"#);
    for _ in 0..2 {
        assert_eq!(
            read::<&str>(&[&content("ab"), FINISH, &usage]).cached_tokens,
            Some(6)
        );
    }
}
