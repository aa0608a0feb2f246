//! Where a value's raw JSON lies in its chunk.

use std::ops::Range;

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

    pub fn starts_at(self, offset: usize) -> bool {
        self.start as usize == offset && !self.is_empty()
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn of(self, json: &[u8]) -> &[u8] {
        &json[self.range()]
    }
}
