//! No bytes may panic the reader of replies, and how they are cut into reads may change nothing.
#![no_main]

use llmload_core::clock::Arrival;
use llmload_core::wire::api::Api;
use llmload_core::wire::observed::Observed;
use llmload_core::wire::reply::{Expected, Reply};

const MAX_TOKENS: i64 = 16;
const TOKENS_PER_CHUNK: f64 = 1.5;
const APIS: [Api; 4] = [
    Api::Chunks,
    Api::Responses,
    Api::Messages,
    Api::Embeddings { inputs: 2 },
];
const OPENINGS: [&str; 7] = [
    "",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    "HTTP/1.1 200 OK\r\n\r\n",
    // With a chunk already read, the fast parser has a shape to match.
    concat!(
        "HTTP/1.1 200 OK\r\n\r\n",
        r#"data: {"choices":[{"text":"a","token_ids":[1]}],"usage":{"completion_tokens":1}}"#,
        "\n\n",
    ),
    concat!(
        "HTTP/1.1 200 OK\r\n\r\nevent: response.output_text.delta\n",
        r#"data: {"type":"response.output_text.delta","sequence_number":1,"delta":"a"}"#,
        "\n\n",
    ),
    concat!(
        "HTTP/1.1 200 OK\r\n\r\nevent: content_block_delta\n",
        r#"data: {"type":"content_block_delta","delta":{"type":"text_delta","text":"a"}}"#,
        "\n\n",
    ),
    "HTTP/1.1 200 OK\r\n\r\n{\"data\":[{\"embedding\":[1]},{\"embedding\":",
];

fn read(api: Api, opening: &str, bytes: &[u8], read_size: usize) -> Observed {
    let mut reply = Reply::new(Expected {
        api,
        max_tokens: MAX_TOKENS,
        is_history: true,
        has_tokenizer: true,
        doubts_constant_count: false,
    });
    reply.feed(opening.as_bytes(), Arrival::default());
    for piece in bytes.chunks(read_size) {
        reply.feed(piece, Arrival::default());
    }
    reply.close(None);
    reply.into_observed(TOKENS_PER_CHUNK)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [api, choice, bytes @ ..] = data {
        let api = APIS[usize::from(*api) % APIS.len()];
        let choice = usize::from(*choice);
        let opening = OPENINGS[choice % OPENINGS.len()];
        let read_size = 1 + choice / OPENINGS.len();
        let whole = read(api, opening, bytes, usize::MAX);
        assert_eq!(whole, read(api, opening, bytes, read_size));
    }
});
