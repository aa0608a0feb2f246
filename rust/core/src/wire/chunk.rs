//! The fields that we need from one JSON chunk, as slices of its own bytes.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::wire::shape::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Id,
    Error,
    FinishReason,
    Content,
    Text,
    Reasoning,
    ReasoningContent,
    ToolName,
    ToolArguments,
    TokenIds,
    CompletionTokens,
    ReasoningTokens,
    PromptTokens,
    CachedTokens,
    PredictedN,
    PromptN,
    CacheN,
}

pub const FIELDS: usize = Field::CacheN as usize + 1;

/// Each field's raw JSON, as a start and an end in the chunk. Absent and null fields are empty.
pub(crate) type Spans = [(u32, u32); FIELDS];

pub struct Chunk<'a> {
    json: &'a [u8],
    spans: &'a Spans,
}

impl<'a> Chunk<'a> {
    pub fn raw(&self, field: Field) -> &'a [u8] {
        let (start, end) = self.spans[field as usize];
        &self.json[start as usize..end as usize]
    }

    /// A string that is not empty, without its quotes and still escaped.
    pub fn text(&self, field: Field) -> Option<&'a [u8]> {
        match self.raw(field) {
            [b'"', inner @ .., b'"'] if !inner.is_empty() => Some(inner),
            _ => None,
        }
    }

    /// A whole number below a billion: no true count is larger.
    pub fn count(&self, field: Field) -> Option<i32> {
        let number = self.raw(field);
        let digits = number.strip_suffix(b".0").unwrap_or(number);
        let append = |sum: i32, digit: &u8| {
            digit
                .is_ascii_digit()
                .then(|| sum * 10 + i32::from(digit - b'0'))
        };
        (1..=9)
            .contains(&digits.len())
            .then(|| digits.iter().try_fold(0, append))?
    }

    pub fn token_ids(&self) -> i32 {
        match self.raw(Field::TokenIds) {
            [b'[', ids @ .., b']'] if !ids.trim_ascii().is_empty() => {
                memchr::memchr_iter(b',', ids).count() as i32 + 1
            }
            _ => 0,
        }
    }
}

/// A reply has a few kinds of chunk: its role, its reasoning, its text, its finish and its usage.
const SHAPES: usize = 6;

/// Parses chunks by matching the shapes that it saw last, and in full when one has a new shape.
#[derive(Default)]
pub struct ChunkParser {
    /// The most recently matched comes first.
    shapes: [Shape; SHAPES],
    spans: Spans,
    pub full_parses: u64,
}

impl ChunkParser {
    pub fn parse<'a>(&'a mut self, json: &'a [u8]) -> Result<Chunk<'a>, serde_json::Error> {
        match self
            .shapes
            .iter()
            .position(|shape| shape.fill(json, &mut self.spans).is_some())
        {
            Some(0) => {}
            Some(index) => self.shapes[..=index].rotate_right(1),
            None => {
                self.full_parses += 1;
                self.spans = locate(json)?;
                if let Some(shape) = Shape::of(json, &self.spans) {
                    self.shapes.rotate_right(1);
                    self.shapes[0] = shape;
                }
            }
        }
        Ok(Chunk {
            json,
            spans: &self.spans,
        })
    }
}

type Raw<'a> = Option<&'a RawValue>;

macro_rules! object {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct $name<'a> { $(#[serde(borrow)] $field: $type),* }
    };
}

object!(Top {
    id: Raw<'a>, error: Raw<'a>, object: Raw<'a>, message: Raw<'a>,
    choices: Option<Vec<Choice<'a>>>, usage: Option<Usage<'a>>, timings: Option<Timings<'a>>
});
object!(Choice { delta: Option<Delta<'a>>, text: Raw<'a>, finish_reason: Raw<'a>, token_ids: Raw<'a> });
object!(Delta {
    content: Raw<'a>, reasoning: Raw<'a>, reasoning_content: Raw<'a>, tool_calls: Option<Vec<ToolCall<'a>>>
});
object!(ToolCall { function: Option<Function<'a>> });
object!(Function { name: Raw<'a>, arguments: Raw<'a> });
object!(Usage {
    completion_tokens: Raw<'a>, completion_tokens_details: Option<Details<'a>>,
    prompt_tokens: Raw<'a>, prompt_tokens_details: Option<Details<'a>>
});
object!(Details { cached_tokens: Raw<'a>, reasoning_tokens: Raw<'a> });
object!(Timings { predicted_n: Raw<'a>, prompt_n: Raw<'a>, cache_n: Raw<'a> });

fn first<T: Default>(list: Option<Vec<T>>) -> T {
    list.into_iter().flatten().next().unwrap_or_default()
}

fn locate(json: &[u8]) -> Result<Spans, serde_json::Error> {
    let top: Top = serde_json::from_slice(json)?;
    let choice = first(top.choices);
    let delta = choice.delta.unwrap_or_default();
    let function = first(delta.tool_calls).function.unwrap_or_default();
    let (usage, timings) = (
        top.usage.unwrap_or_default(),
        top.timings.unwrap_or_default(),
    );
    let flat_error = top
        .object
        .filter(|object| object.get() == "\"error\"")
        .map(|object| top.message.unwrap_or(object));
    let in_field_order = [
        top.id,
        top.error.or(flat_error),
        choice.finish_reason,
        delta.content,
        choice.text,
        delta.reasoning,
        delta.reasoning_content,
        function.name,
        function.arguments,
        choice.token_ids,
        usage.completion_tokens,
        usage
            .completion_tokens_details
            .unwrap_or_default()
            .reasoning_tokens,
        usage.prompt_tokens,
        usage
            .prompt_tokens_details
            .unwrap_or_default()
            .cached_tokens,
        timings.predicted_n,
        timings.prompt_n,
        timings.cache_n,
    ];
    Ok(in_field_order.map(|raw| {
        raw.map_or((0, 0), |raw| {
            let start = raw.get().as_ptr().addr() - json.as_ptr().addr();
            (start as u32, (start + raw.get().len()) as u32)
        })
    }))
}
