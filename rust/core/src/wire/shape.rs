//! The fast parser. A server's chunks differ only in their id, their text and their numbers, so
//! after one has been parsed in full, the next is checked against it: the same bytes, and valid JSON in each hole.

use std::ops::Range;

use crate::wire::chunk::{Field, Spans};

/// A longer chunk is a one-off, such as an echoed prompt.
const MAX_LEARNED_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum Value {
    String,
    Number,
    Numbers,
}

impl Value {
    fn end(self, json: &[u8], start: usize) -> Option<usize> {
        match self {
            Self::String => string_end(json, start),
            Self::Number => number_end(json, start),
            Self::Numbers => numbers_end(json, start),
        }
    }
}

/// Bytes that must match, then a value.
struct Hole {
    after: Range<usize>,
    value: Value,
    field: Option<usize>,
}

#[derive(Default)]
pub struct Shape {
    json: Vec<u8>,
    holes: Vec<Hole>,
    tail: usize,
}

impl Shape {
    /// `json` must be valid, with its fields at `spans`.
    pub fn of(json: &[u8], spans: &Spans) -> Option<Self> {
        if json.len() > MAX_LEARNED_BYTES {
            return None;
        }
        let (mut holes, mut at, mut literal) = (Vec::new(), 0, 0);
        while let Some(&byte) = json.get(at) {
            let field = spans
                .iter()
                .position(|&(start, end)| start as usize == at && end > start);
            let value = match (byte, field) {
                (_, Some(field)) if field == Field::Error as usize => return None,
                (b'"', Some(_)) => Value::String,
                (b'[', Some(_)) => Value::Numbers,
                (b'-' | b'0'..=b'9', _) => Value::Number,
                (_, Some(_)) => return None,
                (_, None) => {
                    at = if byte == b'"' {
                        string_end(json, at)?
                    } else {
                        at + 1
                    };
                    continue;
                }
            };
            holes.push(Hole {
                after: literal..at,
                value,
                field,
            });
            at = value.end(json, at)?;
            literal = at;
        }
        Some(Self {
            json: json.to_vec(),
            holes,
            tail: literal,
        })
    }

    /// If `json` has this shape, sets `spans` to its fields.
    pub fn fill(&self, json: &[u8], spans: &mut Spans) -> Option<()> {
        if self.json.is_empty() {
            return None;
        }
        *spans = Spans::default();
        let mut at = 0;
        for hole in &self.holes {
            let literal = &self.json[hole.after.clone()];
            if !json[at..].starts_with(literal) {
                return None;
            }
            let start = at + literal.len();
            at = hole.value.end(json, start)?;
            if let Some(field) = hole.field {
                spans[field] = (start as u32, at as u32);
            }
        }
        (json[at..] == self.json[self.tail..]).then_some(())
    }
}

fn string_end(json: &[u8], start: usize) -> Option<usize> {
    (*json.get(start)? == b'"').then_some(())?;
    let (mut at, mut ascii) = (start + 1, true);
    loop {
        match *json.get(at)? {
            b'"' => return (ascii || str::from_utf8(&json[start..at]).is_ok()).then_some(at + 1),
            b'\\' => match json.get(at + 1)? {
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => at += 1,
                b'u' if json.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit) => at += 5,
                _ => return None,
            },
            ..0x20 => return None,
            byte => ascii &= byte.is_ascii(),
        }
        at += 1;
    }
}

fn digits_end(json: &[u8], start: usize) -> Option<usize> {
    let digits = json
        .get(start..)?
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    (digits > 0).then_some(start + digits)
}

fn number_end(json: &[u8], start: usize) -> Option<usize> {
    let whole = start + usize::from(*json.get(start)? == b'-');
    let mut at = if *json.get(whole)? == b'0' {
        whole + 1
    } else {
        digits_end(json, whole)?
    };
    if json.get(at) == Some(&b'.') {
        at = digits_end(json, at + 1)?;
    }
    if let Some(b'e' | b'E') = json.get(at) {
        at = digits_end(
            json,
            at + 1 + usize::from(matches!(json.get(at + 1)?, b'+' | b'-')),
        )?;
    }
    Some(at)
}

fn numbers_end(json: &[u8], start: usize) -> Option<usize> {
    (*json.get(start)? == b'[').then_some(())?;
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
