//! A request for tokens: it is checked, dealt its faults, and handed to the engine.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::answer::Answer;
use crate::client::Client;
use crate::config::Config;
use crate::engine::Engine;
use crate::faults::Faults;
use crate::reply::Reply;
use crate::reply::events::{Events, Wanted};
use crate::request::Request;
use crate::send_log::SendLog;
use crate::sequence::Sequence;
use crate::tokenizer::{block_hashes, prompt_tokens};

const DEFAULT_MAX_TOKENS: usize = 256;

/// A body that has a prompt, and that prompt's tokens.
pub struct Prompted {
    body: Value,
    pub tokens: Vec<u32>,
}

impl Prompted {
    pub fn parse(request: &Request) -> Result<Self, Answer> {
        let body: Value = serde_json::from_slice(&request.body)
            .map_err(|error| Answer::refusal(400, error.to_string()))?;
        match prompt_tokens(&body) {
            Some(tokens) if !tokens.is_empty() => Ok(Self { body, tokens }),
            _ => Err(Answer::refusal(
                400,
                "the request needs a prompt or messages",
            )),
        }
    }

    fn check_model(&self, config: &Config) -> Result<(), Answer> {
        let model = self.body["model"].as_str().unwrap_or(&config.model);
        if model == config.model || config.fault_plan.faults.second_model {
            return Ok(());
        }
        Err(Answer::refusal(
            404,
            format!("The model `{model}` does not exist."),
        ))
    }

    fn max_tokens(&self, config: &Config) -> Result<usize, Answer> {
        let limit = config.context_limit.min(config.capacity.usable_tokens());
        let prompt = self.tokens.len();
        let default = limit.saturating_sub(prompt).min(DEFAULT_MAX_TOKENS);
        let field = |name: &str| self.body[name].as_u64();
        let stated = field("max_completion_tokens").or(field("max_tokens"));
        let asked = stated.map_or(default, |stated| stated as usize).max(1);
        if prompt.saturating_add(asked) > limit {
            let message = format!(
                "This model's maximum context length is {limit} tokens. \
                 You asked for {prompt} prompt tokens and {asked} output tokens."
            );
            return Err(Answer::refusal(400, message));
        }
        Ok(asked)
    }

    fn wanted(&self, path: &str, max_tokens: usize, faults: &Faults) -> Wanted {
        let early_ends = [faults.early_stop, faults.stream_error, faults.cut];
        let length = early_ends
            .into_iter()
            .flatten()
            .fold(max_tokens, usize::min)
            .max(1);
        let options = &self.body["stream_options"];
        let may_count_as_it_goes = !faults.no_usage && !faults.final_usage;
        let final_usage = options["include_usage"] == true && !faults.no_usage;
        let running_usage = final_usage && options["continuous_usage_stats"] == true;
        Wanted {
            chat: path.contains("chat"),
            streamed: self.body["stream"] == true,
            final_usage,
            running_usage: running_usage && may_count_as_it_goes,
            token_ids: self.body["return_token_ids"] == true && may_count_as_it_goes,
            prompt_tokens: self.tokens.len(),
            length,
            finish_reason: if length < max_tokens {
                "stop"
            } else {
                "length"
            },
        }
    }
}

/// An `Err` is the answer that is given in place of tokens.
pub fn generate(engine: &Engine, client: &Rc<Client>, request: &Request) -> Result<Answer, Answer> {
    let config = &engine.config;
    let mut prompted = Prompted::parse(request)?;
    let number = engine.count_request();
    let faults = config.fault_plan.faults_of(number);
    if let Some(answer) = faulty_answer(&faults, &prompted.body) {
        return Err(answer);
    }
    prompted.check_model(config)?;
    if let Some(kept) = faults.truncate {
        prompted.tokens.truncate(kept.max(1));
    }
    let wanted = prompted.wanted(&request.path, prompted.max_tokens(config)?, &faults);
    let hashes = if config.capacity.prefix_cache {
        block_hashes(&prompted.tokens, config.capacity.block_size)
    } else {
        Vec::new()
    };
    let delay_ms = config.first_token_ms + faults.slow.unwrap_or(0) as f64;
    let ready_ns = request.received_ns + (delay_ms * 1e6) as i64;

    let id = wanted.reply_id(number);
    let events = Events::new(&id, &config.model, request.received_ns, wanted, faults);
    let log = engine
        .send_log
        .clone()
        .map(|file| SendLog::new(file, id, request.received_ns));
    let reply = Reply::open(client.clone(), events, number, log);
    engine.add(Sequence::new(
        Some(reply),
        wanted.prompt_tokens,
        hashes,
        wanted.length,
        ready_ns,
    ));
    Ok(Answer::Generated)
}

fn faulty_answer(faults: &Faults, body: &Value) -> Option<Answer> {
    if faults.die {
        std::process::exit(1);
    }
    let is_sent = |field: &&String| {
        body.get(field)
            .or(body["stream_options"].get(field))
            .is_some()
    };
    if let Some(field) = faults.reject_field.as_ref().filter(is_sent) {
        let message = format!("Unrecognized request argument supplied: {field}");
        Some(Answer::refusal(400, message))
    } else if let Some(status) = faults.status {
        Some(Answer::refusal(status, "simulated refusal"))
    } else if faults.json_body {
        let choice = json!({"message": {"content": "Hello"}, "finish_reason": "stop"});
        Some(Answer::json(json!({"choices": [choice]})))
    } else if faults.html {
        Some(Answer::ok(
            "text/html",
            "<!doctype html>\n<title>Sign in</title>\n",
        ))
    } else if faults.empty_body {
        Some(Answer::ok("text/event-stream", ""))
    } else if faults.endless_line {
        Some(Answer::Endless { opening: "data: " })
    } else {
        None
    }
}
