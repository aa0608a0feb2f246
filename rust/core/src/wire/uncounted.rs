//! Gives tokens to the chunks of a reply that the server did not count as it went.

use crate::wire::hidden::{Reasoning, put_in_first_chunk};
use crate::wire::ledger::Entry;
use crate::wire::observed::{CountedBy, Observed, Uncounted};
use crate::wire::spread;

fn times_and_lengths(chunks: &[Entry]) -> (Vec<i64>, Vec<u32>) {
    chunks.iter().map(|chunk| (chunk.ns, chunk.bytes)).unzip()
}

pub fn spread_total(
    mut total: i64,
    reasoning: Reasoning,
    chunks: &[Entry],
    end_ns: i64,
    seen: &mut Observed,
) {
    let fewest_tokens = chunks.len() as i64;
    let leaves_out_reasoning =
        i64::from(reasoning.tokens) > total || (reasoning.bytes > 0 && total < fewest_tokens);
    if leaves_out_reasoning {
        total += i64::from(reasoning.tokens);
    }
    // If too few tokens would be left for the chunks, the reasoning came as content.
    let leaves_enough = |&hidden: &i32| total - i64::from(hidden) >= fewest_tokens;
    let hidden = Some(reasoning.unsent(total))
        .filter(leaves_enough)
        .unwrap_or(0);
    let (chunk_ns, chunk_bytes) = match chunks {
        // A parser swallowed every token, so the reply's end is all that we know of their time.
        [] => (vec![end_ns], vec![1]),
        _ => times_and_lengths(chunks),
    };
    seen.chunk_ns = chunk_ns;
    seen.counted_by = CountedBy::Total;
    if let Some((hidden, shares)) = reasoning.under_summary(total, chunks) {
        put_in_first_chunk(hidden, shares, seen);
        // Even if it is none, so that the judge knows the reply's want of text to be explained.
        seen.hidden_tokens = Some(hidden);
        return;
    }
    let shares = spread::by_text(total - i64::from(hidden), &chunk_bytes);
    put_in_first_chunk(hidden, shares, seen);
}

/// `text` is given if a tokenizer will count it.
pub fn estimate(
    mut tokens_per_chunk: f64,
    text: Option<Vec<u8>>,
    chunks: &[Entry],
    seen: &mut Observed,
) {
    let chunk_bytes;
    (seen.chunk_ns, chunk_bytes) = times_and_lengths(chunks);
    if let Some(text) = text.filter(|text| !text.is_empty()) {
        seen.uncounted = Some(Uncounted { text, chunk_bytes });
        // Every chunk stays, for the tokenizer's count to be spread over.
        tokens_per_chunk = 1.0;
    }
    let tokens = (chunks.len() as f64 * tokens_per_chunk).round() as i64;
    seen.set_chunk_tokens(spread::evenly(tokens, chunks.len()));
}
