use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const MODEL: &str = "meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8";
const PROMPTS: [&str; 8] = [
    "Summarise Ann's \"private\" notes:\n\t<b>tax & debt</b> in C:\\new\\users, 100% done",
    "请把这份机密合同翻译成英文，并且不要告诉任何人",
    "Переведи этот секретный договор",
    "un café très privé 😀 à côté",
    "my secret plan",
    "你好",
    "Hello",
    "GATTACAGATTACCAGGATTTACAGATACCAGATTAGACAGATTTACA",
];

fn body(prompt: &str) -> String {
    let body = json!({
        "messages": [{"role": "user", "content": prompt}],
        "model": MODEL,
        "max_tokens": 16,
        "ignore_eos": true,
        "reasoning_effort": "minimal",
        "stream_options": {"continuous_usage_stats": true},
    });
    escape_non_ascii(&body.to_string())
}

fn escape_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escape_non_ascii(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(spell).collect()
}

fn escape_html(text: &str) -> String {
    let spell = |character| match character {
        '&' => "&amp;".to_owned(),
        '<' => "&lt;".to_owned(),
        '"' => "&quot;".to_owned(),
        'é' => "&eacute;".to_owned(),
        '\'' => "&#x27;".to_owned(),
        '\0'..='~' => character.to_string(),
        _ => format!("&#{};", u32::from(character)),
    };
    text.chars().map(spell).collect()
}

fn spellings(text: &str) -> [String; 9] {
    let ascii_json = escape_non_ascii(&escape_json(text));
    let python_repr = text
        .replace('\\', "\\\\")
        .replace('\'', "\\'")
        .replace('\n', "\\n");
    [
        text.to_owned(),
        escape_json(text),
        escape_json(&escape_json(text)),
        escape_json(&ascii_json),
        escape_html(&ascii_json),
        ascii_json,
        python_repr,
        text.as_bytes().escape_ascii().to_string(),
        escape_html(&escape_html(text)),
    ]
}

#[test]
fn a_whole_echo_is_hidden_however_it_is_spelt() {
    for prompt in PROMPTS {
        for echo in spellings(prompt) {
            let message = format!("'input': [{{'role': 'user', 'content': '{echo}'}}]");
            let hidden = hide_echoes(&message, &body(prompt));
            let expected = "'input': [{'role': 'user', 'content': '<prompt>'}]";
            assert_eq!(letters_of(&hidden), letters_of(expected), "{hidden}");
        }
    }
}

#[test]
fn a_cut_echo_is_hidden() {
    let body = body("Please summarise the merger with Initech before Friday, and tell nobody");
    let cases = [
        ("too long: Please summarise the merg", "too long: <prompt>"),
        (
            "too long: 'Please summ' (9 more)",
            "too long: '<prompt>' (9 more)",
        ),
        ("too long: Plea...", "too long: <prompt>..."),
        (
            "input_value='Please su...ell nobody', x",
            "input_value='<prompt>', x",
        ),
        (
            "input_value={'messages': [...body'}]",
            "input_value={'messages': [...<prompt>'}]",
        ),
        ("near ...ger with Initech...", "near ...<prompt>..."),
        ("near 'Initech before'", "near '<prompt>'"),
        ("at merger with Initech before fails", "at <prompt> fails"),
    ];
    for (message, expected) in cases {
        assert_eq!(hide_echoes(message, &body), expected);
    }
}

#[test]
fn a_few_words_are_hidden_inside_a_sentence() {
    let cases = [
        (
            "my plan",
            "cannot serve my plan today",
            "cannot serve <prompt> today",
        ),
        ("Hello", "bad prompt: Hello", "bad prompt: <prompt>"),
        (
            "机密合同",
            "无法处理机密合同请重试",
            "无法处理<prompt>请重试",
        ),
        (
            "请把这份机密合同翻译成英文",
            "含有这份机密合同等内容",
            "含有<prompt>等内容",
        ),
        (
            "my secret plan",
            "to /login?q=my%20secret%20plan",
            "to /login?q=<prompt>",
        ),
    ];
    for (prompt, message, expected) in cases {
        assert_eq!(hide_echoes(message, &body(prompt)), expected);
    }
}

#[test]
fn tools_and_token_ids_are_text_too() {
    let function = json!({"name": "fire_staff", "parameters": {"properties": {"victim": {}}}});
    let body = json!({"tools": [{"type": "function", "function": function}]}).to_string();
    let hidden = hide_echoes(
        "{'type': 'function', 'name': 'fire_staff', 'x': 'victim'}",
        &body,
    );
    assert_eq!(
        hidden,
        "{'type': 'function', 'name': '<prompt>', 'x': '<prompt>'}"
    );
    let hidden = hide_echoes("bad ids [17, 4, 905]", r#"{"prompt":[17,4,905]}"#);
    assert_eq!(hidden, "bad ids [<prompt>]");
}

#[test]
fn the_server_s_own_words_stay() {
    let messages = [
        "This model's maximum context length is 4096 tokens. However, you requested 5030 tokens.",
        "Context size has been exceeded.",
        "Unrecognized request argument supplied: ignore_eos",
        "Unsupported parameter: 'max_tokens' is not supported. Use max_completion_tokens instead.",
        "{'loc': ('body', 'stream_options', 'continuous_usage_stats'), 'msg': 'Extra inputs'}",
        "reasoning_effort cannot be 'minimal' for role 'user'",
        &format!("The model `{MODEL}` does not exist."),
    ];
    let mut words: Vec<_> = messages
        .iter()
        .flat_map(|message| message.split(' '))
        .collect();
    words.reverse();
    let every_word = words.join(" ");
    let prompts = [
        &every_word,
        "context",
        "exceeded",
        "Context",
        "max_tokens",
        "ignore_eos",
        "Llama",
        MODEL,
        "The model of a ship",
        "What is the maximum context length?",
    ];
    for prompt in prompts {
        for message in messages {
            assert_eq!(
                hide_echoes(message, &body(prompt)),
                message,
                "with {prompt}"
            );
        }
    }
}

#[test]
fn repetition_does_not_make_the_search_quadratic() {
    for unit in ["a ", "a", "\\", "&amp;", "a...", "%e4"] {
        let prompt = unit.repeat(500_000 / unit.len());
        let hidden = hide_echoes(&unit.repeat(8000 / unit.len()), &body(&prompt));
        assert!(letters_of(&hidden).len() < PLACEHOLDER.len());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        cases: 500,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn broken_escapes_and_broken_bodies_cause_no_panic(
        text in r#"([\\%&;#"{}\[\]:xuU0d8a é中😀]|\.\.\.|\\ud83d|amp;|"prompt"){0,60}"#,
    ) {
        hide_echoes(&text, &text);
        hide_echoes(&text, &body(&text));
    }
}
