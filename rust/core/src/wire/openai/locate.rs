//! The full parse: where each field that we need lies in a chunk.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::wire::shape::Span;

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

const FIELDS: usize = Field::CacheN as usize + 1;

/// Indexed by [`Field`]. Absent and null fields are empty.
pub type Spans = [Span; FIELDS];

type Raw<'a> = Option<&'a RawValue>;

/// A JSON object whose fields are all optional, and borrowed from the chunk.
macro_rules! object {
    ($name:ident { $($field:ident: $type:ty,)* }) => {
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct $name<'a> { $(#[serde(borrow)] $field: $type),* }
    };
}

object!(Top {
    id: Raw<'a>,
    error: Raw<'a>,
    object: Raw<'a>,
    message: Raw<'a>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage<'a>>,
    timings: Option<Timings<'a>>,
});

object!(Choice {
    delta: Option<ChoiceDelta<'a>>,
    text: Raw<'a>,
    finish_reason: Raw<'a>,
    token_ids: Raw<'a>,
});

object!(ChoiceDelta {
    content: Raw<'a>,
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
});

object!(ToolCall {
    function: Option<Function<'a>>,
});

object!(Function {
    name: Raw<'a>,
    arguments: Raw<'a>,
});

object!(Usage {
    completion_tokens: Raw<'a>,
    completion_tokens_details: Option<Details<'a>>,
    prompt_tokens: Raw<'a>,
    prompt_tokens_details: Option<Details<'a>>,
});

object!(Details {
    cached_tokens: Raw<'a>,
    reasoning_tokens: Raw<'a>,
});

object!(Timings {
    predicted_n: Raw<'a>,
    prompt_n: Raw<'a>,
    cache_n: Raw<'a>,
});

impl<'a> Top<'a> {
    /// SGLang's error is no field of the chunk, but the chunk itself.
    fn error(&self) -> Raw<'a> {
        let is_flat_error = self
            .object
            .is_some_and(|object| object.get() == r#""error""#);
        let flat_error = self.message.or(self.object).filter(|_| is_flat_error);
        self.error.or(flat_error)
    }
}

fn first<T: Default>(list: Option<Vec<T>>) -> T {
    list.into_iter().flatten().next().unwrap_or_default()
}

pub fn locate(json: &[u8]) -> Result<Spans, serde_json::Error> {
    let top: Top = serde_json::from_slice(json)?;
    let error = top.error();
    let choice = first(top.choices);
    let delta = choice.delta.unwrap_or_default();
    let function = first(delta.tool_calls).function.unwrap_or_default();
    let usage = top.usage.unwrap_or_default();
    let completion_details = usage.completion_tokens_details.unwrap_or_default();
    let prompt_details = usage.prompt_tokens_details.unwrap_or_default();
    let timings = top.timings.unwrap_or_default();
    let in_field_order = [
        top.id,
        error,
        choice.finish_reason,
        delta.content,
        choice.text,
        delta.reasoning,
        delta.reasoning_content,
        function.name,
        function.arguments,
        choice.token_ids,
        usage.completion_tokens,
        completion_details.reasoning_tokens,
        usage.prompt_tokens,
        prompt_details.cached_tokens,
        timings.predicted_n,
        timings.prompt_n,
        timings.cache_n,
    ];
    Ok(in_field_order.map(|raw| span_in(json, raw)))
}

fn span_in(json: &[u8], raw: Raw) -> Span {
    let Some(value) = raw.map(RawValue::get) else {
        return Span::default();
    };
    let start = value.as_ptr().addr() - json.as_ptr().addr();
    Span::new(start, start + value.len())
}
