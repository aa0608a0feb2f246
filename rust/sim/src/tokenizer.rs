//! A stand-in tokenizer. A word with its leading space is one token, as is any other character.

use serde_json::Value;

const VOCABULARY: u32 = 50_000;
const LONGEST_WORD: usize = 12;
const FNV_OFFSET: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

// The chat template, which adds 13 tokens to a single message.
const PREAMBLE: [u32; 5] = [0, 1, 2, 3, 4];
const MESSAGE_START: u32 = 5;
const NEW_LINE: u32 = 6;
const MESSAGE_END: u32 = 7;

fn id(token: &str) -> u32 {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    token.bytes().fold(FNV_OFFSET, mix) % VOCABULARY
}

fn encode(text: &str, tokens: &mut Vec<u32>) {
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let space = usize::from(first == ' ');
        let word = rest.bytes().skip(space).take(LONGEST_WORD);
        let length = match word.take_while(u8::is_ascii_alphabetic).count() {
            0 => first.len_utf8(),
            letters => space + letters,
        };
        let (token, after) = rest.split_at(length);
        tokens.push(id(token));
        rest = after;
    }
}

fn encode_chat(messages: &[Value], tokens: &mut Vec<u32>) -> Option<()> {
    tokens.extend(PREAMBLE);
    for message in messages {
        let role = message["role"].as_str()?;
        tokens.extend([MESSAGE_START, id(role), NEW_LINE]);
        match &message["content"] {
            Value::String(text) => encode(text, tokens),
            Value::Array(parts) => {
                for text in parts.iter().filter_map(|part| part["text"].as_str()) {
                    encode(text, tokens);
                }
            }
            _ => {}
        }
        tokens.extend([MESSAGE_END, NEW_LINE]);
    }
    tokens.extend([MESSAGE_START, id("assistant"), NEW_LINE]);
    Some(())
}

/// The tokens of a request's `prompt` or `messages`.
pub fn prompt_tokens(body: &Value) -> Option<Vec<u32>> {
    let mut tokens = Vec::new();
    match (&body["messages"], &body["prompt"]) {
        (Value::Array(messages), _) if !messages.is_empty() => encode_chat(messages, &mut tokens)?,
        (_, Value::String(text)) => encode(text, &mut tokens),
        (_, Value::Array(ids)) => {
            tokens.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }
        _ => return None,
    }
    Some(tokens)
}

/// A hash for each whole block, chained to the blocks before it.
pub fn block_hashes(tokens: &[u32], block_size: usize) -> Vec<u64> {
    let mut hash = 1u64;
    let chain = |block: &[u32]| {
        for &token in block {
            hash = (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(GOLDEN_RATIO);
        }
        hash
    };
    tokens.chunks_exact(block_size).map(chain).collect()
}
