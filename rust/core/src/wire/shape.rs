//! The fast parser. A server's chunks differ only in their id, their text and their numbers.
//! So after one has been parsed in full, the next is checked against it: the same bytes, and valid
//! JSON in each hole.

use std::ops::Range;

use crate::wire::delta::TextPlace;
use crate::wire::json::{are_equal, number_end, numbers_end, string_end};
use crate::wire::span::Span;

/// A longer chunk is a one-off, such as an echoed prompt.
const MAX_LEARNED_BYTES: usize = 4096;
/// A reply has a few kinds of chunk: its role, its reasoning, its text, its finish and its usage.
const KEPT_SHAPES: usize = 6;

/// Where a chunk's fields and texts lie.
pub struct Layout<const FIELDS: usize> {
    pub fields: [Span; FIELDS],
    pub texts: Vec<TextPlace>,
}

impl<const FIELDS: usize> Default for Layout<FIELDS> {
    fn default() -> Self {
        Self {
            fields: [Span::default(); FIELDS],
            texts: Vec::new(),
        }
    }
}

impl<const FIELDS: usize> Layout<FIELDS> {
    /// A hole is of one field, and a count's name may fit two.
    fn has_fields_in_one_place(&self) -> bool {
        let starts = self.fields.iter().filter(|span| !span.is_empty());
        let starts: Vec<_> = starts.map(|span| span.range().start).collect();
        (1..starts.len()).any(|at| starts[..at].contains(&starts[at]))
    }

    fn slot_at(&self, offset: usize) -> Option<Slot> {
        let field = self.fields.iter().position(|span| span.starts_at(offset));
        let text = || {
            self.texts
                .iter()
                .position(|text| text.span.starts_at(offset))
        };
        field.map(Slot::Field).or_else(|| text().map(Slot::Text))
    }
}

/// An index into a [`Layout`].
#[derive(Clone, Copy)]
enum Slot {
    Field(usize),
    Text(usize),
}

/// The shapes last seen, the most recently matched first.
#[derive(Default)]
pub struct Shapes([Shape; KEPT_SHAPES]);

impl Shapes {
    /// If `json` has a known shape, sets `layout` to its own and returns true.
    pub fn fill<const FIELDS: usize>(&mut self, json: &[u8], layout: &mut Layout<FIELDS>) -> bool {
        let matched = self
            .0
            .iter()
            .position(|shape| shape.fill(json, layout).is_some());
        if let Some(index @ 1..) = matched {
            self.0[..=index].rotate_right(1);
        }
        matched.is_some()
    }

    /// `json` must be valid, and laid out so.
    pub fn learn<const FIELDS: usize>(&mut self, json: &[u8], layout: &Layout<FIELDS>) {
        if let Some(shape) = Shape::of(json, layout) {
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
    #[inline(always)]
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
    slot: Option<Slot>,
}

#[derive(Default)]
struct Shape {
    json: Vec<u8>,
    holes: Vec<Hole>,
    texts: Vec<TextPlace>,
    /// Where the bytes after the last hole begin.
    tail: usize,
}

impl Shape {
    fn of<const FIELDS: usize>(json: &[u8], layout: &Layout<FIELDS>) -> Option<Self> {
        if json.len() > MAX_LEARNED_BYTES || layout.has_fields_in_one_place() {
            return None;
        }
        let mut holes = Vec::new();
        let mut literal_start = 0;
        let mut at = 0;
        while let Some(&byte) = json.get(at) {
            let slot = layout.slot_at(at);
            let value = match (byte, slot) {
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
                slot,
            });
            at = value.end(json, at)?;
            literal_start = at;
        }
        Some(Self {
            json: json.to_vec(),
            holes,
            texts: layout.texts.clone(),
            tail: literal_start,
        })
    }

    fn fill<const FIELDS: usize>(&self, json: &[u8], layout: &mut Layout<FIELDS>) -> Option<()> {
        if self.json.is_empty() {
            return None;
        }
        layout.fields = [Span::default(); FIELDS];
        layout.texts.clone_from(&self.texts);
        let mut at = 0;
        for hole in &self.holes {
            let literal = &self.json[hole.literal.clone()];
            if !are_equal(json.get(at..at + literal.len())?, literal) {
                return None;
            }
            let start = at + literal.len();
            at = hole.value.end(json, start)?;
            match hole.slot {
                Some(Slot::Field(index)) => layout.fields[index] = Span::new(start, at),
                Some(Slot::Text(index)) => layout.texts[index].span = Span::new(start, at),
                None => {}
            }
        }
        are_equal(&json[at..], &self.json[self.tail..]).then_some(())
    }
}
