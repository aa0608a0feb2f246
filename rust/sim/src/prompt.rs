//! The tokens of a request's prompt, in each API's form. A form of another API's is refused.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use crate::api::Api;
use crate::tokenizer::{encode, id};

// The chat template, which adds 13 tokens to a single message.
const PREAMBLE: [u32; 5] = [0, 1, 2, 3, 4];
const MESSAGE_START: u32 = 5;
const NEW_LINE: u32 = 6;
const MESSAGE_END: u32 = 7;

/// An image costs a token for each square of this many pixels a side.
const PATCH_PIXELS: usize = 32;
/// The cost of one at a URL, which is not fetched.
const LINKED_IMAGE_TOKENS: usize = 256;
const NO_PROMPT: &str = "the request needs a prompt, messages or an input";

#[derive(Default)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    pub images: usize,
    /// Of embeddings: the tokens of each input.
    pub input_tokens: Vec<usize>,
}

struct Reader {
    api: Api,
    ignores_images: bool,
    prompt: Prompt,
}

/// An `Err` says what is wrong with the body.
pub fn read(api: Api, body: &Value, ignores_images: bool) -> Result<Prompt, String> {
    let mut reader = Reader {
        api,
        ignores_images,
        prompt: Prompt::default(),
    };
    match api {
        Api::Completions => reader.plain(&body["prompt"]),
        Api::Embeddings => reader.inputs(&body["input"])?,
        Api::Chat => reader.conversation(&Value::Null, &body["messages"])?,
        Api::Messages => reader.conversation(&body["system"], &body["messages"])?,
        Api::Responses => reader.conversation(&body["instructions"], &body["input"])?,
    }
    match reader.prompt.tokens.is_empty() {
        true => Err(NO_PROMPT.into()),
        false => Ok(reader.prompt),
    }
}

impl Reader {
    /// A text, or token ids.
    fn plain(&mut self, prompt: &Value) {
        let tokens = &mut self.prompt.tokens;
        encode(prompt.as_str().unwrap_or_default(), tokens);
        let ids = prompt.as_array().into_iter().flatten();
        tokens.extend(ids.filter_map(Value::as_u64).map(|id| id as u32));
    }

    fn inputs(&mut self, input: &Value) -> Result<(), String> {
        let inputs = match input {
            Value::Array(inputs) if !input[0].is_number() => inputs,
            one => std::slice::from_ref(one),
        };
        for input in inputs {
            let before = self.prompt.tokens.len();
            self.plain(input);
            match self.prompt.tokens.len() - before {
                0 => return Err("an input is empty".into()),
                tokens => self.prompt.input_tokens.push(tokens),
            }
        }
        Ok(())
    }

    fn conversation(&mut self, system: &Value, messages: &Value) -> Result<(), String> {
        self.prompt.tokens.extend(PREAMBLE);
        if !system.is_null() {
            self.message("system", system)?;
        }
        match messages {
            Value::String(_) if self.api == Api::Responses => self.message("user", messages)?,
            Value::Array(items) if !items.is_empty() => {
                items.iter().try_for_each(|item| self.item(item))?;
            }
            _ => return Err(NO_PROMPT.into()),
        }
        let opening = [MESSAGE_START, id("assistant"), NEW_LINE];
        self.prompt.tokens.extend(opening);
        Ok(())
    }

    fn item(&mut self, item: &Value) -> Result<(), String> {
        match (self.api, item["role"].as_str(), item["type"].as_str()) {
            (Api::Responses, _, Some("function_call")) => {
                self.message("assistant", &item["arguments"])
            }
            (Api::Responses, _, Some("function_call_output")) => {
                self.message("tool", &item["output"])
            }
            (Api::Responses, Some(role @ "tool"), _)
            | (Api::Messages, Some(role @ ("system" | "developer" | "tool")), _) => {
                Err(format!("this API has no role {role}"))
            }
            (_, Some(role), _) => self.message(role, &item["content"]),
            (_, None, _) => Err("a message needs a role".into()),
        }
    }

    fn message(&mut self, role: &str, content: &Value) -> Result<(), String> {
        let tokens = &mut self.prompt.tokens;
        tokens.extend([MESSAGE_START, id(role), NEW_LINE]);
        encode(content.as_str().unwrap_or_default(), tokens);
        for part in content.as_array().into_iter().flatten() {
            self.part(part)?;
        }
        self.prompt.tokens.extend([MESSAGE_END, NEW_LINE]);
        Ok(())
    }

    fn part(&mut self, part: &Value) -> Result<(), String> {
        let text = match (self.api, part["type"].as_str().unwrap_or_default()) {
            (Api::Chat, "image_url") => return self.image(&part["image_url"]["url"]),
            (Api::Responses, "input_image") => return self.image(&part["image_url"]),
            (Api::Messages, "image") if part["source"]["type"] == "url" => {
                return self.image(&part["source"]["url"]);
            }
            (Api::Messages, "image") => return self.image(&part["source"]["data"]),
            (Api::Chat, _)
            | (Api::Responses, "input_text" | "output_text")
            | (Api::Messages, "text" | "tool_use") => &part["text"],
            (Api::Messages, "tool_result") => &part["content"],
            (_, kind) => return Err(format!("this API has no part of the type {kind:?}")),
        };
        encode(text.as_str().unwrap_or_default(), &mut self.prompt.tokens);
        Ok(())
    }

    /// `source` is a URL, or base64. Its tokens depend on all of it, so a cache knows only itself.
    fn image(&mut self, source: &Value) -> Result<(), String> {
        let source = source.as_str().ok_or("an image needs a URL or data")?;
        if self.ignores_images {
            return Ok(());
        }
        let tokens = if source.starts_with("http") {
            LINKED_IMAGE_TOKENS
        } else {
            let bytes = BASE64.decode(source.rsplit(',').next().unwrap_or_default());
            let size = bytes.ok().and_then(|all| imagesize::blob_size(&all).ok());
            let size = size.ok_or("an image cannot be read")?;
            size.width.div_ceil(PATCH_PIXELS) * size.height.div_ceil(PATCH_PIXELS)
        };
        let most_tokens = usize::from(u16::MAX);
        let image_tokens = std::iter::repeat_n(id(source), tokens.min(most_tokens));
        self.prompt.tokens.extend(image_tokens);
        self.prompt.images += 1;
        Ok(())
    }
}
