//! The fields that we need from one JSON chunk, as slices of its own bytes.

use crate::wire::delta::Texts;
use crate::wire::json::count_of;
pub use crate::wire::openai::locate::Field;
use crate::wire::openai::locate::{Places, locate};
use crate::wire::shape::Shapes;
use crate::wire::span::Span;

pub struct Chunk<'a> {
    json: &'a [u8],
    places: &'a Places,
}

impl<'a> Chunk<'a> {
    pub(crate) fn span(&self, field: Field) -> Span {
        self.places.fields[field as usize]
    }

    pub fn has(&self, field: Field) -> bool {
        !self.span(field).is_empty()
    }

    pub fn raw(&self, field: Field) -> &'a [u8] {
        self.span(field).of(self.json)
    }

    /// A string that is not empty, without its quotes and still escaped.
    pub fn text(&self, field: Field) -> Option<&'a [u8]> {
        match self.raw(field) {
            [b'"', inner @ .., b'"'] if !inner.is_empty() => Some(inner),
            _ => None,
        }
    }

    pub fn texts(&self) -> Texts<'a> {
        Texts {
            json: self.json,
            places: &self.places.texts,
        }
    }

    pub fn count(&self, field: Field) -> Option<i32> {
        if !self.has(field) {
            return None;
        }
        count_of(self.raw(field))
    }

    pub fn id_count(&self, field: Field) -> i32 {
        match self.raw(field) {
            [b'[', ids @ .., b']'] if !ids.trim_ascii().is_empty() => {
                let commas = memchr::memchr_iter(b',', ids).count();
                commas as i32 + 1
            }
            _ => 0,
        }
    }
}

/// Parses chunks by matching the shapes that it saw last, and in full when one has a new shape.
#[derive(Default)]
pub struct ChunkParser {
    shapes: Shapes,
    places: Places,
    pub full_parses: u64,
}

impl ChunkParser {
    pub fn parse<'a>(&'a mut self, json: &'a [u8]) -> Result<Chunk<'a>, serde_json::Error> {
        if !self.shapes.fill(json, &mut self.places) {
            self.full_parses += 1;
            self.places = locate(json)?;
            let is_error = !self.places.fields[Field::Error as usize].is_empty();
            if !is_error {
                self.shapes.learn(json, &self.places);
            }
        }
        Ok(Chunk {
            json,
            places: &self.places,
        })
    }
}
