//! What a reply's bytes look like, and how they break.

use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Wire {
    // Framing.
    pub pings: bool,
    pub no_space: bool,
    pub crlf: bool,
    pub cr: bool,
    pub empty_chunks: bool,
    pub long_line: Option<usize>,
    pub text_plain: bool,
    pub early_role: bool,
    pub no_done: bool,
    pub no_finish_reason: bool,
    // Where the text goes.
    pub reasoning: Option<usize>,
    pub reasoning_content: Option<usize>,
    pub reasoning_details: Option<usize>,
    pub hidden_reasoning: Option<usize>,
    pub tool_calls: bool,
    pub silent: Option<usize>,
    pub parser: Option<usize>,
    // Counts.
    pub no_usage: bool,
    pub final_usage: bool,
    pub chunk_usage: bool,
    pub usage_in_choice: bool,
    pub cache_hit_tokens: bool,
    pub reasoning_tokens: bool,
    pub always_cached: bool,
    // Failures.
    pub json_body: bool,
    pub html: bool,
    pub empty_body: bool,
    pub stream_error: Option<usize>,
    pub cut: Option<usize>,
    pub hang: Option<usize>,
    pub endless_line: bool,
    pub lose_vector: bool,
}

impl Wire {
    pub fn may_count_as_it_goes(&self) -> bool {
        !(self.no_usage || self.final_usage || self.chunk_usage)
    }

    /// How many of the first `generated` tokens were thinking, in any form.
    pub fn thinking_among(&self, generated: usize) -> usize {
        let forms = [
            self.reasoning,
            self.reasoning_content,
            self.reasoning_details,
            self.hidden_reasoning,
        ];
        let thinking = forms.into_iter().flatten().max();
        thinking.unwrap_or(0).min(generated)
    }
}
