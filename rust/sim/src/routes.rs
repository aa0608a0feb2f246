//! What each request is answered with.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::connection::{Client, Request};
use crate::engine::Engine;
use crate::faults::Faults;
use crate::scheduler::Sequence;
use crate::stream::{Stream, Wanted};
use crate::{metrics, tokenizer};

pub enum Answer {
    Whole {
        status: u16,
        content_type: &'static str,
        body: String,
    },
    Streaming,
    Endless {
        opening: &'static str,
    },
}

fn ok(content_type: &'static str, body: impl ToString) -> Answer {
    Answer::Whole {
        status: 200,
        content_type,
        body: body.to_string(),
    }
}

fn refuse(status: u16, message: impl Into<String>) -> Answer {
    let body = json!({"error": {"message": message.into(), "code": status}}).to_string();
    Answer::Whole {
        status,
        content_type: "application/json",
        body,
    }
}

pub fn answer(engine: &Engine, client: &Rc<Client>, request: Request) -> Answer {
    let (config, faults) = (&engine.config, &engine.config.faults.faults);
    if let Some(key) = config
        .api_key
        .as_ref()
        .filter(|_| request.path.starts_with("/v1"))
        && request.authorization != Some(format!("Bearer {key}"))
    {
        // It echoes the key, as some gateways do.
        return refuse(
            401,
            format!(
                "Unauthorized: {}",
                request.authorization.unwrap_or_default()
            ),
        );
    }
    match (request.method.as_str(), request.path.as_str()) {
        ("GET", "/health") => ok("text/plain", ""),
        ("GET", "/v1/models") => ok("application/json", models(engine)),
        ("POST", "/v1/chat/completions" | "/v1/completions") => generate(engine, client, &request),
        _ if faults.generic => refuse(404, "Not Found"),
        ("GET", "/version") => ok(
            "application/json",
            json!({"version": env!("CARGO_PKG_VERSION")}),
        ),
        ("GET", "/metrics") if faults.endless_metrics => Answer::Endless { opening: "# HELP " },
        ("GET", "/metrics") => ok("text/plain; version=0.0.4", metrics::render(engine)),
        ("POST", "/tokenize") => match parse(&request) {
            Ok((_, tokens)) => {
                let (count, limit, tokens) = (
                    tokens.len(),
                    config.context_limit,
                    serde_json::to_string(&tokens),
                );
                let tokens = tokens.unwrap_or_default();
                ok(
                    "application/json",
                    format!(r#"{{"count":{count},"max_model_len":{limit},"tokens":{tokens}}}"#),
                )
            }
            Err(refusal) => refusal,
        },
        _ => refuse(404, "Not Found"),
    }
}

fn models(engine: &Engine) -> Value {
    let (config, faults) = (&engine.config, &engine.config.faults.faults);
    let describe = |id: &str| match faults.generic {
        true => json!({"id": id, "object": "model", "owned_by": "organization"}),
        false => {
            json!({"id": id, "object": "model", "owned_by": "llmload-sim", "max_model_len": config.context_limit})
        }
    };
    let names = [
        Some(config.model.as_str()),
        faults.second_model.then_some("second-model"),
    ];
    json!({"object": "list", "data": names.into_iter().flatten().map(describe).collect::<Vec<_>>()})
}

fn parse(request: &Request) -> Result<(Value, Vec<u32>), Answer> {
    let body: Value =
        serde_json::from_slice(&request.body).map_err(|error| refuse(400, error.to_string()))?;
    let tokens = tokenizer::prompt_tokens(&body).filter(|tokens| !tokens.is_empty());
    Ok((
        body,
        tokens.ok_or_else(|| refuse(400, "the request needs a prompt or messages"))?,
    ))
}

fn faulty_answer(faults: &Faults, body: &Value) -> Option<Answer> {
    let is_sent = |field: &&String| {
        body.get(field)
            .or(body["stream_options"].get(field))
            .is_some()
    };
    if faults.die {
        std::process::exit(1);
    } else if let Some(field) = faults.reject_field.as_ref().filter(is_sent) {
        Some(refuse(
            400,
            format!("Unrecognized request argument supplied: {field}"),
        ))
    } else if let Some(status) = faults.status {
        Some(refuse(status, "simulated refusal"))
    } else if faults.json_body {
        Some(ok(
            "application/json",
            json!({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}),
        ))
    } else if faults.html {
        Some(ok("text/html", "<!doctype html>\n<title>Sign in</title>\n"))
    } else if faults.empty_body {
        Some(ok("text/event-stream", ""))
    } else {
        faults
            .endless_line
            .then_some(Answer::Endless { opening: "data: " })
    }
}

fn generate(engine: &Engine, client: &Rc<Client>, request: &Request) -> Answer {
    let config = &engine.config;
    let (body, mut tokens) = match parse(request) {
        Ok(parsed) => parsed,
        Err(refusal) => return refusal,
    };
    let number = engine.requests.replace(engine.requests.get() + 1);
    let faults = if config.faults.strikes(number) {
        config.faults.faults.clone()
    } else {
        Faults::default()
    };
    if let Some(answer) = faulty_answer(&faults, &body) {
        return answer;
    }
    let model = body["model"].as_str().unwrap_or(&config.model);
    if model != config.model && !config.faults.faults.second_model {
        return refuse(404, format!("The model `{model}` does not exist."));
    }
    tokens.truncate(faults.truncate.unwrap_or(usize::MAX).max(1));
    let capacity = config.capacity;
    let limit = config
        .context_limit
        .min(capacity.kv_tokens / capacity.block_size * capacity.block_size);
    let asked = body["max_completion_tokens"]
        .as_u64()
        .or(body["max_tokens"].as_u64());
    let asked = asked
        .map_or(limit.saturating_sub(tokens.len()).min(256), |asked| {
            asked as usize
        })
        .max(1);
    if tokens.len().saturating_add(asked) > limit {
        let sizes = format!("{} prompt tokens and {asked} output tokens", tokens.len());
        return refuse(
            400,
            format!(
                "This model's maximum context length is {limit} tokens. You asked for {sizes}."
            ),
        );
    }
    let length = [faults.early_stop, faults.stream_error, faults.cut]
        .into_iter()
        .flatten()
        .fold(asked, usize::min)
        .max(1);
    let options = &body["stream_options"];
    let final_usage = options["include_usage"] == true && !faults.no_usage;
    let wanted = Wanted {
        chat: request.path.contains("chat"),
        stream: body["stream"] == true,
        final_usage,
        running_usage: final_usage
            && options["continuous_usage_stats"] == true
            && !faults.final_usage,
        token_ids: body["return_token_ids"] == true && !(faults.no_usage || faults.final_usage),
        prompt_tokens: tokens.len(),
        length,
        finish_reason: if length < asked { "stop" } else { "length" },
    };
    let delay_ms = config.first_token_ms + faults.slow.unwrap_or(0) as f64;
    let hashes = if capacity.prefix_cache {
        tokenizer::block_hashes(&tokens, capacity.block_size)
    } else {
        Vec::new()
    };
    let stream = Stream::open(
        engine,
        client.clone(),
        number,
        request.received_ns,
        wanted,
        faults,
    );
    engine.add(Sequence::new(
        Some(stream),
        tokens.len(),
        hashes,
        length,
        request.received_ns + (delay_ms * 1e6) as i64,
    ));
    Answer::Streaming
}
