//! Shares a count of a whole reply among its chunks.

/// A total may hold this many tokens that no chunk showed, such as an end token.
pub const UNSEEN_TOKENS: i64 = 2;
/// With this many times as many chunks as tokens in one, a total seldom fits that size by chance.
const TELLING_SIZES: i64 = 8;

pub fn evenly(total: i64, chunks: usize) -> Vec<i32> {
    let chunks = chunks as u64;
    let tokens_before = |chunk: u64| (total as u64 * chunk).div_ceil(chunks);
    let share = |chunk| (tokens_before(chunk + 1) - tokens_before(chunk)) as i32;
    (0..chunks).map(share).collect()
}

/// Evenly if the chunks seem to be of one size in tokens, and else by the length of their text.
pub fn by_text(total: i64, chunk_bytes: &[u32]) -> Vec<i32> {
    let chunks = chunk_bytes.len() as i64;
    let Some(&fewest_bytes) = chunk_bytes.iter().min() else {
        return Vec::new();
    };
    // A token has at least one byte, so a short chunk shows a multiple to be chance.
    let is_multiple = total % chunks <= UNSEEN_TOKENS && total / chunks <= fewest_bytes.into();
    if is_multiple || total < chunks {
        return evenly(total, chunk_bytes.len());
    }
    with_short_ends(total, chunk_bytes).unwrap_or_else(|| in_proportion(total, chunk_bytes))
}

/// A server that sends a fixed number of tokens at once often sends the first alone, and ends with
/// what is left.
fn with_short_ends(total: i64, chunk_bytes: &[u32]) -> Option<Vec<i32>> {
    let [_, between @ .., _] = chunk_bytes else {
        return None;
    };
    let size = (total as u64).div_ceil(chunk_bytes.len() as u64) as i64;
    let last = total - 1 - size * between.len() as i64;
    let fits = (1..=size).contains(&last) && between.iter().all(|&bytes| size <= bytes.into());
    // Among a few chunks, any total fits some size.
    let is_telling = between.len() as i64 >= TELLING_SIZES * size;
    let shares = [vec![1], vec![size as i32; between.len()], vec![last as i32]];
    (fits && is_telling).then(|| shares.concat())
}

/// At least 1 each. The running sum is what is rounded, so that errors do not add up.
pub fn in_proportion(total: i64, weights: &[u32]) -> Vec<i32> {
    let all_weight: f64 = weights.iter().copied().map(f64::from).sum();
    let mut chunks_left = weights.len() as i64;
    let mut weight_so_far = 0.0;
    let mut given = 0;
    let share = |&weight: &u32| {
        chunks_left -= 1;
        weight_so_far += f64::from(weight);
        let due = (total as f64 * weight_so_far / all_weight).round() as i64;
        let share = due.clamp(given + 1, total - chunks_left) - given;
        given += share;
        share as i32
    };
    weights.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_of_one_size_between_two_short_ones_get_that_size() {
        let uneven_text: Vec<u32> = (0..42).map(|chunk| 9 + chunk % 7).collect();
        let expected = [vec![1], vec![3; 40], vec![2]].concat();
        assert_eq!(by_text(123, &uneven_text), expected);
        let of_no_one_size = by_text(105, &uneven_text);
        assert_eq!(of_no_one_size, in_proportion(105, &uneven_text));
    }
}
