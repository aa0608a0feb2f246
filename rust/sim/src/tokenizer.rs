//! A stand-in tokenizer. A word with its leading space is one token, as is any other character.

const VOCABULARY: u32 = 50_000;
const LONGEST_WORD: usize = 12;
const FNV_OFFSET: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

pub fn id(token: &str) -> u32 {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    token.bytes().fold(FNV_OFFSET, mix) % VOCABULARY
}

pub fn encode(text: &str, tokens: &mut Vec<u32>) {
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

/// A hash for each whole block, chained to the blocks before it. No two models share one.
pub fn block_hashes(model: &str, tokens: &[u32], block_size: usize) -> Vec<u64> {
    let mut hash = u64::from(id(model)) + 1;
    let chain = |block: &[u32]| {
        for &token in block {
            hash = (hash.rotate_left(23) ^ u64::from(token)).wrapping_mul(GOLDEN_RATIO);
        }
        hash
    };
    tokens.chunks_exact(block_size).map(chain).collect()
}
