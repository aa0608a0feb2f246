//! The fast parser. A stream's chunks differ only in their text and their numbers, so after one
//! has been parsed in full, the next is checked against it: the same bytes, and valid JSON in each hole.

use crate::chunk::{Field, Spans};

/// A longer chunk is a one-off, such as an echoed prompt.
const MAX_LEARNED_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum Value {
    /// A field that is the same in every chunk, and is only located. It has this length.
    Same(u32),
    String,
    Number,
    Numbers,
}

/// Bytes that must match, then a value.
struct Hole {
    after: (u32, u32),
    value: Value,
    field: Option<u8>,
}

#[derive(Default)]
pub struct Shape {
    json: Vec<u8>,
    holes: Vec<Hole>,
    tail: usize,
}

impl Shape {
    pub fn forget(&mut self) {
        self.json.clear();
        self.holes.clear();
    }

    /// `json` must be valid, with its fields at `spans`.
    pub fn learn(&mut self, json: &[u8], spans: &Spans) {
        if json.len() <= MAX_LEARNED_BYTES && self.find_holes(json, spans).is_some() {
            self.json.extend_from_slice(json);
        }
    }

    fn find_holes(&mut self, json: &[u8], spans: &Spans) -> Option<()> {
        let (mut at, mut literal) = (0, 0);
        while let Some(&byte) = json.get(at) {
            let field = spans.iter().position(|&(start, end)| start as usize == at && end > start);
            let (value, end) = match (byte, field) {
                (_, Some(field)) if field == Field::Error as usize => return None,
                (b'"', Some(field)) if field == Field::Id as usize => {
                    (Value::Same(spans[field].1 - spans[field].0), at)
                }
                (b'"', Some(_)) => (Value::String, string_end(json, at)?),
                (b'[', Some(_)) => (Value::Numbers, numbers_end(json, at)?),
                (b'-' | b'0'..=b'9', _) => (Value::Number, number_end(json, at)?),
                (_, Some(_)) => return None,
                (_, None) => {
                    at = if byte == b'"' { string_end(json, at)? } else { at + 1 };
                    continue;
                }
            };
            self.holes.push(Hole { after: (literal as u32, at as u32), value, field: field.map(|field| field as u8) });
            literal = end;
            at = if end == at { string_end(json, at)? } else { end };
        }
        self.tail = literal;
        Some(())
    }

    /// If `json` has this shape, moves the `spans` of the learned chunk onto it.
    pub fn fill(&self, json: &[u8], spans: &mut Spans) -> Option<()> {
        if self.json.is_empty() {
            return None;
        }
        let mut at = 0;
        for hole in &self.holes {
            let literal = &self.json[hole.after.0 as usize..hole.after.1 as usize];
            if !json[at..].starts_with(literal) {
                return None;
            }
            let start = at + literal.len();
            let end;
            (at, end) = match hole.value {
                Value::Same(length) => (start, start + length as usize),
                Value::String => string_end(json, start).map(|end| (end, end))?,
                Value::Number => number_end(json, start).map(|end| (end, end))?,
                Value::Numbers => numbers_end(json, start).map(|end| (end, end))?,
            };
            if let Some(field) = hole.field {
                spans[field as usize] = (start as u32, end as u32);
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
    let digits = json.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then_some(start + digits)
}

fn number_end(json: &[u8], start: usize) -> Option<usize> {
    let whole = start + usize::from(*json.get(start)? == b'-');
    let mut at = if *json.get(whole)? == b'0' { whole + 1 } else { digits_end(json, whole)? };
    if json.get(at) == Some(&b'.') {
        at = digits_end(json, at + 1)?;
    }
    if let Some(b'e' | b'E') = json.get(at) {
        at = digits_end(json, at + 1 + usize::from(matches!(json.get(at + 1)?, b'+' | b'-')))?;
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
