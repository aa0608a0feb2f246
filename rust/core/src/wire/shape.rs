//! The fast parser. A server's chunks differ only in their id, their text and their numbers.
//! So after one has been parsed in full, the next is checked against it: the same bytes, and valid
//! JSON in each hole.

use std::ops::Range;

use crate::wire::json::{number_end, numbers_end, string_end};

/// A longer chunk is a one-off, such as an echoed prompt.
const MAX_LEARNED_BYTES: usize = 4096;
/// A reply has a few kinds of chunk: its role, its reasoning, its text, its finish and its usage.
const KEPT_SHAPES: usize = 6;

/// Where a field's raw JSON lies in its chunk.
#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
        }
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn of(self, json: &[u8]) -> &[u8] {
        &json[self.start as usize..self.end as usize]
    }
}

/// The shapes last seen, the most recently matched first.
#[derive(Default)]
pub struct Shapes([Shape; KEPT_SHAPES]);

impl Shapes {
    /// If `json` has a known shape, sets `spans` to its fields and returns true.
    pub fn fill<const FIELDS: usize>(&mut self, json: &[u8], spans: &mut [Span; FIELDS]) -> bool {
        let matched = self
            .0
            .iter()
            .position(|shape| shape.fill(json, spans).is_some());
        if let Some(index @ 1..) = matched {
            self.0[..=index].rotate_right(1);
        }
        matched.is_some()
    }

    /// `json` must be valid, with its fields at `spans`.
    pub fn learn(&mut self, json: &[u8], spans: &[Span]) {
        if let Some(shape) = Shape::of(json, spans) {
            self.0.rotate_right(1);
            self.0[0] = shape;
        }
    }
}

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
    literal: Range<usize>,
    value: Value,
    field: Option<usize>,
}

#[derive(Default)]
struct Shape {
    json: Vec<u8>,
    holes: Vec<Hole>,
    /// Where the bytes after the last hole begin.
    tail: usize,
}

impl Shape {
    fn of(json: &[u8], spans: &[Span]) -> Option<Self> {
        if json.len() > MAX_LEARNED_BYTES {
            return None;
        }
        let mut holes = Vec::new();
        let mut literal_start = 0;
        let mut at = 0;
        while let Some(&byte) = json.get(at) {
            let starts_here = |span: &Span| span.start as usize == at && !span.is_empty();
            let field = spans.iter().position(starts_here);
            let value = match (byte, field) {
                (b'"', Some(_)) => Value::String,
                (b'[', Some(_)) => Value::Numbers,
                (b'-' | b'0'..=b'9', _) => Value::Number,
                (_, Some(_)) => return None,
                (b'"', None) => {
                    at = string_end(json, at)?;
                    continue;
                }
                (_, None) => {
                    at += 1;
                    continue;
                }
            };
            holes.push(Hole {
                literal: literal_start..at,
                value,
                field,
            });
            at = value.end(json, at)?;
            literal_start = at;
        }
        Some(Self {
            json: json.to_vec(),
            holes,
            tail: literal_start,
        })
    }

    fn fill<const FIELDS: usize>(&self, json: &[u8], spans: &mut [Span; FIELDS]) -> Option<()> {
        if self.json.is_empty() {
            return None;
        }
        *spans = [Span::default(); FIELDS];
        let mut at = 0;
        for hole in &self.holes {
            let literal = &self.json[hole.literal.clone()];
            if !json[at..].starts_with(literal) {
                return None;
            }
            let start = at + literal.len();
            at = hole.value.end(json, start)?;
            if let Some(field) = hole.field {
                spans[field] = Span::new(start, at);
            }
        }
        (json[at..] == self.json[self.tail..]).then_some(())
    }
}
