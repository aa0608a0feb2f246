//! The fastest parser, for a client that has fallen behind. The chunks that one read brings are of
//! one reply, so each is the one before with another text and other counts.

use std::ops::Range;

use crate::wire::delta::{Delta, TextPlace, Texts};
use crate::wire::json::{MAX_COUNT_DIGITS, are_equal, numbers_end, string_end};
use crate::wire::span::Span;

#[derive(Clone, Copy)]
pub enum Varying {
    Text,
    Padding,
    OutputTokens,
    /// A number above 0 that we have no use for.
    Counter,
    TokenIds,
}

/// A chunk that has been read, with holes where the next may differ.
pub struct Pattern {
    json: Vec<u8>,
    /// In order.
    holes: Vec<(Range<usize>, Varying)>,
    text: [TextPlace; 1],
}

impl Pattern {
    /// Of a chunk with one text. `varying` says where else the next may differ; an empty span is
    /// passed over.
    pub fn new(texts: Texts, varying: impl IntoIterator<Item = (Span, Varying)>) -> Option<Self> {
        let Texts { json, places } = texts;
        let text: [TextPlace; 1] = places.try_into().ok()?;
        if memchr::memchr2(b'\n', b'\r', json).is_some() {
            return None;
        }
        let present = varying.into_iter().filter(|(span, _)| !span.is_empty());
        let mut holes: Vec<_> = present
            .map(|(span, varying)| (span.range(), varying))
            .chain([(text[0].span.range(), Varying::Text)])
            .collect();
        holes.sort_unstable_by_key(|(place, _)| place.start);
        let are_apart = holes.is_sorted_by(|(one, _), (next, _)| one.end <= next.start);
        let mut pattern = Self {
            json: json.to_vec(),
            holes,
            text,
        };
        // This shows that each hole held a value of its kind.
        (are_apart && pattern.read(json).is_some()).then_some(pattern)
    }

    /// What a chunk of this pattern adds to the one that the pattern was made of.
    #[inline(always)]
    pub fn read<'a>(&'a mut self, json: &'a [u8]) -> Option<Delta<'a>> {
        let mut output_tokens = None;
        let mut listed_tokens = 0;
        let mut at = 0;
        let mut own_at = 0;
        for (place, varying) in &self.holes {
            let literal = &self.json[own_at..place.start];
            let start = at + literal.len();
            if !are_equal(json.get(at..start)?, literal) {
                return None;
            }
            own_at = place.end;
            match varying {
                Varying::Text => {
                    at = string_end(json, start)?;
                    self.text[0].span = Span::new(start, at);
                }
                Varying::Padding => at = string_end(json, start)?,
                Varying::OutputTokens => {
                    let count;
                    (count, at) = positive_count(json, start)?;
                    output_tokens = Some(count);
                }
                Varying::Counter => at = positive_count(json, start)?.1,
                Varying::TokenIds => {
                    at = numbers_end(json, start)?;
                    let commas = json[start..at].iter().filter(|&&byte| byte == b',');
                    listed_tokens = commas.count() as i32 + 1;
                }
            }
        }
        are_equal(&json[at..], &self.json[own_at..]).then_some(Delta {
            texts: Texts {
                json,
                places: &self.text,
            },
            output_tokens,
            listed_tokens,
            ..Delta::default()
        })
    }
}

/// Its value, and where its digits end.
#[inline(always)]
fn positive_count(json: &[u8], start: usize) -> Option<(i32, usize)> {
    let mut count = 0;
    let mut at = start;
    while let digit @ b'0'..=b'9' = *json.get(at)? {
        count = count * 10 + i32::from(digit - b'0');
        at += 1;
        // After the last digit that is allowed, another could overflow.
        if count == 0 || at - start == MAX_COUNT_DIGITS {
            return None;
        }
    }
    (count > 0).then_some((count, at))
}
