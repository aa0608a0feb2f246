//! A stand-in tokenizer. A word with its leading space is one token, as is any other character.

use serde_json::Value;

const VOCABULARY: u32 = 50_000;
const LONGEST_WORD: usize = 12;

fn id(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5u32, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    }) % VOCABULARY
}

fn encode(text: &str, tokens: &mut Vec<u32>) {
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let space = usize::from(first == ' ');
        let letters = rest
            .bytes()
            .skip(space)
            .take(LONGEST_WORD)
            .take_while(u8::is_ascii_alphabetic)
            .count();
        let (token, after) = rest.split_at(if letters > 0 {
            space + letters
        } else {
            first.len_utf8()
        });
        tokens.push(id(token.as_bytes()));
        rest = after;
    }
}

/// The tokens of a request's `prompt` or `messages`. The chat template adds 13 to a single message.
pub fn prompt_tokens(body: &Value) -> Option<Vec<u32>> {
    let mut tokens = Vec::new();
    match (&body["messages"], &body["prompt"]) {
        (Value::Array(messages), _) if !messages.is_empty() => {
            tokens.extend(0..5);
            for message in messages {
                tokens.extend([5, id(message["role"].as_str()?.as_bytes()), 6]);
                let parts = message["content"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|part| &part["text"]);
                parts
                    .chain([&message["content"]])
                    .filter_map(Value::as_str)
                    .for_each(|text| encode(text, &mut tokens));
                tokens.extend([7, 6]);
            }
            tokens.extend([5, id(b"assistant"), 6]);
        }
        (_, Value::String(text)) => encode(text, &mut tokens),
        (_, Value::Array(ids)) => {
            tokens.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32))
        }
        _ => return None,
    }
    Some(tokens)
}

/// A hash for each whole block, chained to the blocks before it.
pub fn block_hashes(tokens: &[u32], block_size: usize) -> Vec<u64> {
    let mix = |hash: u64, &token: &u32| {
        (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    };
    let chain = |hash: &mut u64, block: &[u32]| {
        *hash = block.iter().fold(*hash, mix);
        Some(*hash)
    };
    tokens.chunks_exact(block_size).scan(1, chain).collect()
}
