//! Where the JSON value that begins at `start` ends, or `None` if it is not valid.

use std::iter;

/// No true count reaches a billion.
pub const MAX_COUNT_DIGITS: usize = 9;
const WORD_BYTES: usize = 8;
/// Multiplied by a byte, this gives a word of that byte.
const EACH_BYTE: u64 = u64::MAX / 0xFF;
const HIGH_BITS: u64 = EACH_BYTE * 0x80;

/// Sets the high bit of the first byte under `bound`, and of none before it.
fn flag_under(word: u64, bound: u8) -> u64 {
    word.wrapping_sub(EACH_BYTE * u64::from(bound)) & !word & HIGH_BITS
}

fn flag_equal(word: u64, byte: u8) -> u64 {
    flag_under(word ^ (EACH_BYTE * u64::from(byte)), 1)
}

/// Passes over ASCII that needs no escape, a word at a time. It may stop short at the very end.
#[inline]
fn plain_text_end(json: &[u8], mut at: usize) -> usize {
    while let Some(bytes) = json[at..].first_chunk::<WORD_BYTES>() {
        let word = u64::from_le_bytes(*bytes);
        let is_special = flag_equal(word, b'"') | flag_equal(word, b'\\') | flag_under(word, b' ');
        let flags = is_special | (word & HIGH_BITS);
        if flags != 0 {
            return at + (flags.trailing_zeros() / u8::BITS) as usize;
        }
        at += WORD_BYTES;
    }
    at
}

#[inline]
pub fn string_end(json: &[u8], start: usize) -> Option<usize> {
    if *json.get(start)? != b'"' {
        return None;
    }
    let at = plain_text_end(json, start + 1);
    match *json.get(at)? {
        b'"' => Some(at + 1),
        _ => any_string_end(json, start, at),
    }
}

/// The string is valid up to `at`.
#[inline(never)]
fn any_string_end(json: &[u8], start: usize, mut at: usize) -> Option<usize> {
    let mut is_ascii = true;
    loop {
        match *json.get(at)? {
            b'"' => break,
            b'\\' => at += escape_length(&json[at + 1..])?,
            ..b' ' => return None,
            byte => is_ascii &= byte.is_ascii(),
        }
        at += 1;
    }
    let is_valid = is_ascii || str::from_utf8(&json[start..at]).is_ok();
    is_valid.then_some(at + 1)
}

/// How many of the bytes after a backslash belong to its escape.
fn escape_length(rest: &[u8]) -> Option<usize> {
    match rest.first()? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(1),
        b'u' if rest.get(1..5)?.iter().all(u8::is_ascii_hexdigit) => Some(5),
        _ => None,
    }
}

#[inline]
fn digits_end(json: &[u8], start: usize) -> Option<usize> {
    let rest = json.get(start..)?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then_some(start + digits)
}

#[inline(always)]
pub fn number_end(json: &[u8], start: usize) -> Option<usize> {
    let is_negative = *json.get(start)? == b'-';
    let first_digit = start + usize::from(is_negative);
    let mut at = match json.get(first_digit)? {
        b'0' => first_digit + 1,
        _ => digits_end(json, first_digit)?,
    };
    if json.get(at) == Some(&b'.') {
        at = digits_end(json, at + 1)?;
    }
    if let Some(b'e' | b'E') = json.get(at) {
        let has_sign = matches!(json.get(at + 1)?, b'+' | b'-');
        at = digits_end(json, at + 1 + usize::from(has_sign))?;
    }
    Some(at)
}

/// The value of a whole number from 0 up.
#[inline]
pub fn count_of(number: &[u8]) -> Option<i32> {
    let digits = number.strip_suffix(b".0").unwrap_or(number);
    if digits.is_empty() || digits.len() > MAX_COUNT_DIGITS {
        return None;
    }
    digits.iter().try_fold(0, |sum, digit| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + i32::from(digit - b'0'))
    })
}

/// A list of one or more numbers, with no spaces.
pub fn numbers_end(json: &[u8], start: usize) -> Option<usize> {
    if *json.get(start)? != b'[' {
        return None;
    }
    let mut at = start;
    loop {
        at = number_end(json, at + 1)?;
        match json.get(at)? {
            b']' => return Some(at + 1),
            b',' => {}
            _ => return None,
        }
    }
}

/// As `==`, whose call to `memcmp` costs more than comparing a few words.
#[inline(always)]
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    const BLOCK: usize = 16;
    const WORD: usize = 8;
    if one.len() != other.len() {
        return false;
    }
    if one.len() >= BLOCK {
        let mut blocks = iter::zip(one.as_chunks::<BLOCK>().0, other.as_chunks().0);
        blocks.all(|(one, other)| one == other) && one.last_chunk::<BLOCK>() == other.last_chunk()
    } else if one.len() >= WORD {
        one.first_chunk::<WORD>() == other.first_chunk()
            && one.last_chunk::<WORD>() == other.last_chunk()
    } else {
        iter::zip(one, other).all(|(one, other)| one == other)
    }
}
