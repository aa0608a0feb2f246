//! Reads a reply of vectors as it comes, and keeps none of its numbers.
//!
//! Each vector is passed over at the speed of a search for its end, and its length takes its place.
//! What is left is small, and is parsed in full.

use memchr::{memchr, memchr_iter, memchr2};
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Kind};
use crate::wire::error_body::error_in_reply;

const VECTOR_KEY: &[u8] = br#""embedding":"#;
/// Of a reply without its vectors: about 50 bytes for each, and room for an echo of its input.
const MAX_OUTLINE_BYTES: usize = 32 << 20;
/// So that a vector that never ends does not hold its request until the timeout.
const MAX_VECTOR_BYTES: usize = 1 << 30;
/// In base64, a vector is of 32-bit floats, and a character holds 6 bits.
const BITS_A_NUMBER: usize = 32;
const BITS_A_CHARACTER: usize = 6;

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Outline,
    /// In a string of the outline.
    Text {
        after_backslash: bool,
    },
    /// A vector for each token is a list of lists.
    Numbers {
        depth: usize,
    },
    Base64,
}

#[derive(Default)]
struct Vector {
    bytes: usize,
    commas: usize,
    backslashes: usize,
    has_a_number: bool,
}

#[derive(Default)]
pub struct VectorReader {
    inputs: usize,
    outline: Vec<u8>,
    place: Place,
    vector: Vector,
    has_a_non_number: bool,
    /// Then their lengths differ with those of the inputs.
    has_vectors_by_token: bool,
    /// When the latest bytes came.
    pub last_ns: i64,
}

pub struct Embedded {
    pub id: Option<String>,
    pub prompt_tokens: Option<i32>,
    /// The numbers in the first vector.
    pub dimensions: i32,
}

#[derive(Deserialize)]
struct Outline {
    data: Vec<Item>,
    #[serde(default)]
    id: Value,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Item {
    /// By now, `{"length": N}` if it was a vector.
    #[serde(default)]
    embedding: Value,
    index: Option<usize>,
}

impl VectorReader {
    pub fn new(inputs: usize) -> Self {
        Self {
            inputs,
            ..Self::default()
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8], ns: i64) -> Result<(), Failure> {
        self.last_ns = ns;
        while let Some(&byte) = bytes.first() {
            let taken = match self.place {
                Place::Numbers { depth } => self.pass_numbers(bytes, depth),
                Place::Base64 => self.pass_base64(bytes),
                Place::Outline => self.add_to_outline(byte),
                Place::Text { after_backslash } => self.add_to_text(byte, after_backslash),
            };
            bytes = &bytes[taken..];
        }
        if self.outline.len() > MAX_OUTLINE_BYTES {
            return Err(
                Kind::Limit.because("a reply passes the limit of 32 MiB beside its vectors")
            );
        }
        if self.vector.bytes > MAX_VECTOR_BYTES {
            return Err(Kind::Limit.because("a vector passes the limit of 1 GiB"));
        }
        Ok(())
    }

    /// This and the next three return how many bytes they took.
    fn add_to_outline(&mut self, byte: u8) -> usize {
        match byte {
            b'[' if self.outline.ends_with(VECTOR_KEY) => self.place = Place::Numbers { depth: 1 },
            b'"' if self.outline.ends_with(VECTOR_KEY) => self.place = Place::Base64,
            b'"' => {
                self.outline.push(byte);
                self.place = Place::Text {
                    after_backslash: false,
                };
            }
            _ if byte.is_ascii_whitespace() => {}
            _ => self.outline.push(byte),
        }
        1
    }

    fn add_to_text(&mut self, byte: u8, after_backslash: bool) -> usize {
        self.outline.push(byte);
        self.place = match byte {
            b'"' if !after_backslash => Place::Outline,
            _ => Place::Text {
                after_backslash: byte == b'\\' && !after_backslash,
            },
        };
        1
    }

    fn pass_numbers(&mut self, bytes: &[u8], depth: usize) -> usize {
        let bracket = memchr2(b'[', b']', bytes);
        let numbers = &bytes[..bracket.unwrap_or(bytes.len())];
        let vector = &mut self.vector;
        vector.bytes += numbers.len();
        vector.commas += memchr_iter(b',', numbers).count();
        vector.has_a_number = vector.has_a_number || numbers.iter().any(u8::is_ascii_digit);
        // Each of null, NaN and Infinity has this letter, and no number does.
        self.has_a_non_number |= memchr2(b'n', b'N', numbers).is_some();
        let Some(at) = bracket else {
            return bytes.len();
        };
        vector.bytes += 1;
        match (bytes[at], depth) {
            (b'[', _) => {
                self.has_vectors_by_token = true;
                self.place = Place::Numbers { depth: depth + 1 };
            }
            (_, 2..) => self.place = Place::Numbers { depth: depth - 1 },
            _ => self.end_vector(usize::from(self.vector.has_a_number) * (self.vector.commas + 1)),
        }
        at + 1
    }

    fn pass_base64(&mut self, bytes: &[u8]) -> usize {
        let quote = memchr(b'"', bytes);
        let text = &bytes[..quote.unwrap_or(bytes.len())];
        self.vector.bytes += text.len();
        // JSON may escape a slash.
        self.vector.backslashes += memchr_iter(b'\\', text).count();
        let Some(at) = quote else {
            return bytes.len();
        };
        let characters = self.vector.bytes - self.vector.backslashes;
        self.end_vector(characters * BITS_A_CHARACTER / BITS_A_NUMBER);
        at + 1
    }

    fn end_vector(&mut self, length: usize) {
        self.outline
            .extend(format!(r#"{{"length":{length}}}"#).bytes());
        self.vector = Vector::default();
        self.place = Place::Outline;
    }

    /// Once the whole body has been fed.
    pub fn finish(&self) -> Result<Embedded, Failure> {
        let outline: Outline =
            serde_json::from_slice(&self.outline).map_err(|error| self.unreadable(&error))?;
        let length_of = |item: &Item| item.embedding["length"].as_i64().filter(|&all| all > 0);
        let lengths: Vec<_> = outline.data.iter().filter_map(length_of).collect();
        let (inputs, vectors) = (self.inputs, lengths.len());
        if vectors != inputs || outline.data.len() != inputs {
            let message = format!("the count of vectors is {vectors}, and that of inputs {inputs}");
            return Err(Kind::Vectors.because(message));
        }
        if !self.has_vectors_by_token && lengths.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(Kind::Vectors.because("the vectors of the reply differ in length"));
        }
        let mut indices: Vec<_> = outline.data.iter().flat_map(|item| item.index).collect();
        indices.sort_unstable();
        if indices.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Kind::Vectors.because("two vectors of the reply are for one input"));
        }
        if self.has_a_non_number {
            return Err(Kind::Vectors.because("a vector holds null, NaN or Infinity"));
        }
        let count = |name| i32::try_from(outline.usage[name].as_u64()?).ok();
        let counts = ["prompt_tokens", "input_tokens", "total_tokens"].map(count);
        Ok(Embedded {
            id: outline.id.as_str().map(str::to_owned),
            prompt_tokens: counts.into_iter().flatten().find(|&count| count > 0),
            dimensions: lengths.first().map_or(0, |&length| length as i32),
        })
    }

    fn unreadable(&self, error: &serde_json::Error) -> Failure {
        let whole = serde_json::from_slice::<Value>(&self.outline);
        let message = match self.outline.first() {
            _ if whole.is_ok_and(|body| !body["error"].is_null()) => {
                return error_in_reply(&self.outline);
            }
            None => "the server answered 200 with an empty body",
            Some(b'<') => "the server answered with an HTML page, not with vectors",
            Some(_) if error.is_eof() => {
                return Kind::CutShort.because("the reply was cut short: its JSON ends early");
            }
            Some(_) => "the reply is not JSON with a list of embeddings under `data`",
        };
        Kind::Protocol.because(message)
    }
}
