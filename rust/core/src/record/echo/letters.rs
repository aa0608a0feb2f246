//! The letters of a text, read through JSON, Python, HTML and URL escapes, however often applied.
//!
//! ASCII letters are given in lower case.

use std::ops::Range;

/// From Thai on, most scripts put no spaces between words.
const FIRST_UNSPACED: char = '\u{e00}';
const LONGEST_ENTITY_BYTES: usize = 10;

/// A character that an escape stands for, and the text after the escape.
type Decoded<'a> = (char, &'a str);

pub fn letters_of(text: &str) -> Vec<u8> {
    let mut letters = Vec::with_capacity(text.len());
    let mut rest = text;
    loop {
        let is_plain = |&byte: &u8| byte.is_ascii() && !starts_escape(char::from(byte));
        let (plain, after_plain) = rest.split_at(rest.bytes().take_while(is_plain).count());
        append_ascii_letters(plain, &mut letters);
        let Some((character, after)) = next_character(after_plain) else {
            return letters;
        };
        if is_letter(character) {
            let letter = character.to_ascii_lowercase();
            letters.extend(letter.encode_utf8(&mut [0; 4]).bytes());
        }
        rest = after;
    }
}

/// Most of a long prompt passes through here, where a branch would be mispredicted at every word.
fn append_ascii_letters(plain: &str, letters: &mut Vec<u8>) {
    let mut end = letters.len();
    letters.resize(end + plain.len(), 0);
    for byte in plain.bytes() {
        letters[end] = byte.to_ascii_lowercase();
        end += usize::from(is_ascii_letter(byte));
    }
    letters.truncate(end);
}

fn is_ascii_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_')
}

fn starts_escape(character: char) -> bool {
    matches!(character, '\\' | '%' | '&')
}

/// Gives each letter, with the place of its spelling in `text`.
pub fn for_each_letter(text: &str, mut on_letter: impl FnMut(char, Range<usize>)) {
    let mut rest = text;
    while let Some((character, after)) = next_character(rest) {
        if is_letter(character) {
            let place = text.len() - rest.len()..text.len() - after.len();
            on_letter(character.to_ascii_lowercase(), place);
        }
        rest = after;
    }
}

pub fn is_a_word_by_itself(letter: char) -> bool {
    letter >= FIRST_UNSPACED
}

#[inline]
fn is_letter(character: char) -> bool {
    match character {
        '\0'..='\x7f' => is_ascii_letter(character as u8),
        // HTML has names for these, such as `&eacute;`, and named entities are all passed over.
        '\u{80}'..='\u{ff}' => false,
        // General, CJK and full-width punctuation.
        '\u{2000}'..='\u{206f}' | '\u{3000}'..='\u{303f}' | '\u{ff00}'..='\u{ff20}' => false,
        char::REPLACEMENT_CHARACTER => false,
        _ => true,
    }
}

#[inline]
fn next_character(text: &str) -> Option<Decoded<'_>> {
    let mut characters = text.chars();
    let first = characters.next()?;
    let plain = (first, characters.as_str());
    if !starts_escape(first) {
        return Some(plain);
    }
    let escaped = escaped_bytes(text).or_else(|| backslash_escape(text));
    match escaped.unwrap_or(plain) {
        ('&', rest) => Some(entity(rest)),
        other => Some(other),
    }
}

/// Each further round of escaping only adds backslashes.
fn after_backslashes(text: &str) -> Option<&str> {
    Some(text.strip_prefix('\\')?.trim_start_matches('\\'))
}

fn backslash_escape(text: &str) -> Option<Decoded<'_>> {
    let rest = after_backslashes(text)?;
    let decoded = match rest.split_at_checked(1) {
        Some(("n" | "r" | "t" | "b" | "f", after)) => Some((' ', after)),
        Some(("u", digits)) => utf16_escape(digits),
        Some(("U", digits)) => hex(digits, 8).map(|(code, after)| (character_of(code), after)),
        _ => None,
    };
    decoded.or(Some((' ', rest)))
}

fn utf16_escape(digits: &str) -> Option<Decoded<'_>> {
    let (first, rest) = hex(digits, 4)?;
    if let Some(character) = char::from_u32(first) {
        return Some((character, rest));
    }
    let surrogate_pair = || {
        let (second, after) = hex(after_backslashes(rest)?.strip_prefix('u')?, 4)?;
        let character = char::decode_utf16([first as u16, second as u16])
            .next()?
            .ok()?;
        Some((character, after))
    };
    surrogate_pair().or(Some((' ', rest)))
}

/// A character as UTF-8 bytes: `\xe4\xb8\xad` or `%E4%B8%AD`.
fn escaped_bytes(text: &str) -> Option<Decoded<'_>> {
    let (first, after_first) = escaped_byte(text)?;
    let length = (first.leading_ones() as usize).clamp(1, 4);
    let mut bytes = [first; 4];
    let mut rest = after_first;
    for slot in &mut bytes[1..length] {
        let Some((byte, after)) = escaped_byte(rest) else {
            break;
        };
        *slot = byte;
        rest = after;
    }
    match str::from_utf8(&bytes[..length]) {
        Ok(decoded) => Some((decoded.chars().next()?, rest)),
        Err(_) => Some((' ', after_first)),
    }
}

fn escaped_byte(text: &str) -> Option<(u8, &str)> {
    let digits = text
        .strip_prefix('%')
        .or_else(|| after_backslashes(text)?.strip_prefix('x'))?;
    hex(digits, 2).map(|(byte, rest)| (byte as u8, rest))
}

/// `text` follows an ampersand.
fn entity(text: &str) -> Decoded<'_> {
    let text = text.trim_start_matches("amp;");
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    let length = text
        .bytes()
        .take(LONGEST_ENTITY_BYTES)
        .take_while(is_in_name)
        .count();
    let (name, rest) = text.split_at(length);
    let Some(after) = rest.strip_prefix(';') else {
        return ('&', text);
    };
    let code = match name.as_bytes() {
        [b'#', b'x' | b'X', ..] => u32::from_str_radix(&name[2..], 16).ok(),
        [b'#', ..] => name[1..].parse().ok(),
        _ => None,
    };
    (code.map_or(' ', character_of), after)
}

fn hex(text: &str, length: usize) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at_checked(length)?;
    Some((u32::from_str_radix(digits, 16).ok()?, rest))
}

fn character_of(code: u32) -> char {
    char::from_u32(code).unwrap_or(' ')
}
