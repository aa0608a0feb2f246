//! Which of a delta's strings are generated text.

use crate::events::*;

#[test]
fn generated_text_counts_once_in_whatever_field() {
    let deltas = [
        (r#""thinking":"abc""#, false),
        (
            r#""reasoning_details":[{"type":"reasoning.text","text":"abc","format":"v1","signature":"x"}]"#,
            false,
        ),
        (
            r#""reasoning":"abc","reasoning_content":"abc","reasoning_details":[{"text":"a"},{"text":"bc"}]"#,
            false,
        ),
        (
            r#""content":[{"type":"thinking","thinking":[{"type":"text","text":"abc"}]}]"#,
            false,
        ),
        (r#""content":[{"type":"reasoning","text":"abc"}]"#, false),
        (
            r#""content":"","musing":{"words":"abc","musingId":"7"}"#,
            false,
        ),
        (
            r#""content":[{"type":"text","text":"a"},{"text":"a"},{"text":"a"}]"#,
            true,
        ),
        (
            r#""content":"abc","reasoning":"abc","filler":"xxxxx","obfuscation":"y""#,
            true,
        ),
        (r#""content":"a","reasoning":"bc""#, true),
        (r#""refusal":"abc""#, true),
        (r#""function_call":{"arguments":"abc"}"#, true),
        (
            r#""tool_calls":[{"id":"1","type":"function","function":{"name":"a"}},{"function":{"arguments":"bc"}}]"#,
            true,
        ),
    ];
    for (fields, is_answer) in deltas {
        let seen = read(&[delta(fields), delta(fields)]);
        assert_eq!((seen.output_tokens, seen.text_bytes), (2, 6), "{fields}");
        assert_eq!(seen.first_answer_ns.is_some(), is_answer, "{fields}");
    }
}

#[test]
fn labels_are_no_tokens() {
    let labels = [
        r#""role":"assistant","name":"bot","content":"","obfuscation":"abc""#,
        r#""reasoning_details":[{"type":"reasoning.encrypted","data":"abc","id":"1"}]"#,
        r#""extra_content":{"google":{"thought_signature":"abc"}}"#,
        r#""tool_calls":[{"id":"1","type":"function","function":{"arguments":""}}]"#,
    ];
    assert_eq!(read(&labels.map(delta)).output_tokens, 0);
}

#[test]
fn an_unknown_field_that_only_opens_or_closes_a_reply_is_a_label() {
    let opening = delta(r#""role":"assistant","language":"en""#);
    let closing = event(r#""choices":[{"delta":{"mood":"calm"},"finish_reason":"stop"}]"#);
    let seen = read(&[opening, content("a"), content("b"), closing]);
    assert_eq!(seen.chunk_ns, [2, 3]);
    assert_eq!(seen.text_bytes, 2);
}

#[test]
fn a_history_never_has_an_empty_message() {
    let thought = delta(r#""reasoning":"hm""#);
    let cases: [(&[&str], &str); 4] = [
        (&[&thought, &content("Yes")], "Yes"),
        (&[&thought, &content(r"\n")], r"hm\n"),
        (&[&content(" ")], "..."),
        (&[], "..."),
    ];
    for (events, message) in cases {
        assert_eq!(
            open(EXPECTED, events).text_for_history(),
            message.as_bytes()
        );
    }
}
