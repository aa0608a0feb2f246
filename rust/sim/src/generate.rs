//! A request for tokens: it is checked, dealt its faults, and handed to the engine.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::answer::Answer;
use crate::api::Api;
use crate::client::Client;
use crate::config::Config;
use crate::deployment::{Deployment, Replica};
use crate::faults::Faults;
use crate::gateway::Passage;
use crate::prompt::{self, Prompt};
use crate::reply::Reply;
use crate::reply::events::Events;
use crate::reply::wanted::Wanted;
use crate::request::Request;
use crate::send_log::SendLog;
use crate::sequence::Sequence;
use crate::tokenizer::block_hashes;
use crate::truth::{self, OpenRequest};

const DEFAULT_MAX_TOKENS: usize = 256;

pub fn body_of(request: &Request) -> Result<Value, Answer> {
    serde_json::from_slice(&request.body).map_err(|error| Answer::refusal(400, error.to_string()))
}

/// A body, and the prompt that it has.
pub struct Prompted {
    api: Api,
    body: Value,
    pub prompt: Prompt,
}

impl Prompted {
    pub fn read(api: Api, body: Value, config: &Config) -> Result<Self, Answer> {
        let ignores_images = config.fault_plan.faults.gateway.ignore_images;
        let prompt = prompt::read(api, &body, ignores_images);
        let prompt = prompt.map_err(|fault| Answer::refusal(400, fault))?;
        Ok(Self { api, body, prompt })
    }

    fn model<'a>(&'a self, config: &'a Config) -> &'a str {
        self.body["model"].as_str().unwrap_or(&config.model)
    }

    fn check_model(&self, config: &Config) -> Result<(), Answer> {
        let model = self.model(config);
        if model == config.model || config.fault_plan.faults.gateway.also_serves(model) {
            return Ok(());
        }
        Err(Answer::refusal(
            404,
            format!("The model `{model}` does not exist."),
        ))
    }

    fn stated_max_tokens(&self) -> Option<u64> {
        let field = |name: &str| self.body[name].as_u64();
        match self.api {
            Api::Responses => field("max_output_tokens"),
            Api::Embeddings => None,
            _ => field("max_completion_tokens").or(field("max_tokens")),
        }
    }

    fn max_tokens(&self, config: &Config, faults: &Faults) -> Result<usize, Answer> {
        let limit = config.longest_request();
        let prompt = self.prompt.tokens.len();
        if let Some(&longest) = self.prompt.input_tokens.iter().max() {
            // The inputs are computed as one prompt, which its one token ends.
            return match longest <= limit && prompt < config.capacity.usable_tokens() {
                true => Ok(1),
                false => Err(faults.gateway.too_long(limit, longest, 0)),
            };
        }
        let default = limit.saturating_sub(prompt).min(DEFAULT_MAX_TOKENS);
        let stated = self
            .stated_max_tokens()
            .map_or(default, |stated| stated as usize);
        let cap = faults.gateway.cap_max_tokens.unwrap_or(usize::MAX);
        let asked = stated.min(cap).max(1);
        if prompt.saturating_add(asked) > limit {
            return Err(faults.gateway.too_long(limit, prompt, asked));
        }
        Ok(asked)
    }

    fn wanted(&self, config: &Config, max_tokens: usize, faults: &Faults, seed: u64) -> Wanted {
        let wire = &faults.wire;
        let early_ends = [faults.engine.own_end(seed), wire.stream_error, wire.cut];
        let length = early_ends
            .into_iter()
            .flatten()
            .fold(max_tokens, usize::min)
            .max(1);
        let options = &self.body["stream_options"];
        let may_count_as_it_goes = wire.may_count_as_it_goes() && !self.api.is_typed();
        let dimensions = self.body["dimensions"].as_u64().map(|asked| asked as usize);
        let final_usage = options["include_usage"] == true && !wire.no_usage;
        let running_usage = final_usage && options["continuous_usage_stats"] == true;
        Wanted {
            api: self.api,
            streamed: self.body["stream"] == true && self.api != Api::Embeddings,
            final_usage,
            running_usage: running_usage && may_count_as_it_goes,
            token_ids: self.body["return_token_ids"] == true && may_count_as_it_goes,
            prompt_tokens: self.prompt.tokens.len(),
            length,
            is_at_the_limit: length == max_tokens,
            vectors: self.prompt.input_tokens.len(),
            dimensions: dimensions
                .map_or(config.dimensions, |asked| asked.clamp(1, config.dimensions)),
            base64: self.body["encoding_format"] == "base64",
        }
    }
}

/// An `Err` is the answer that is given in place of tokens.
pub fn generate(
    api: Api,
    deployment: &Deployment,
    replica: &Replica,
    client: &Rc<Client>,
    request: &Request,
) -> Result<Answer, Answer> {
    let config = &deployment.config;
    let mut prompted = Prompted::read(api, body_of(request)?, config)?;
    let number = deployment.count_request();
    let faults = config.fault_plan.faults_of(number);
    if let Some(answer) = faulty_answer(faults, request, &prompted) {
        return Err(answer);
    }
    prompted.check_model(config)?;
    if let Some(kept) = faults.engine.truncate {
        prompted.prompt.tokens.truncate(kept.max(1));
    }
    let max_tokens = prompted.max_tokens(config, faults)?;
    let stored_under = faults.gateway.replay.map(|_| request.body.as_slice());
    let passage = Passage::open(&deployment.gateway, stored_under);
    let stored_seed = passage.stored_seed();
    let seed = stored_seed.unwrap_or(number);
    let wanted = prompted.wanted(config, max_tokens, faults, seed);
    let engine = stored_seed
        .is_none()
        .then(|| replica.choose_rank(request.rank));

    let id = wanted.reply_id(number);
    let model = prompted.model(config);
    let events = Events::new(&id, model, request.received_ns, wanted, faults.wire);
    let log = deployment
        .send_log
        .clone()
        .map(|file| SendLog::new(file, id, request.received_ns));
    let truth = OpenRequest {
        log: deployment.truth_log.clone(),
        facts: truth::Request {
            request: number,
            engine: engine.map(|engine| engine.number),
            received_ns: request.received_ns,
            model: model.to_owned(),
            images: prompted.prompt.images,
            inputs: wanted.vectors,
            prompt_tokens: wanted.prompt_tokens,
            ..truth::Request::default()
        },
    };
    let reply = Reply::open(client.clone(), events, faults, seed, passage, log, truth);
    let Some(engine) = engine else {
        let token_gap = Duration::from_millis(faults.gateway.replay.unwrap_or(0));
        tokio::task::spawn_local(reply.replay(token_gap));
        return Ok(Answer::Generated);
    };

    let hashes = if config.capacity.prefix_cache && api != Api::Embeddings {
        block_hashes(model, &prompted.prompt.tokens, config.capacity.block_size)
    } else {
        Vec::new()
    };
    let delay_ms = config.first_token_ms + faults.engine.slow.unwrap_or(0) as f64;
    let ready_ns = request.received_ns + (delay_ms * 1e6) as i64;
    let mut sequence = Sequence::new(
        Some(reply),
        wanted.prompt_tokens,
        hashes,
        wanted.length,
        ready_ns,
    );
    sequence.loops = faults.engine.looping;
    if let Some(blocks) = config.window_blocks() {
        sequence.slide(blocks, config.capacity.block_size);
    }
    engine.add(sequence);
    Ok(Answer::Generated)
}

fn faulty_answer(faults: &Faults, request: &Request, prompted: &Prompted) -> Option<Answer> {
    if faults.engine.die {
        std::process::exit(1);
    }
    let Faults { wire, gateway, .. } = faults;
    if let Some(ms) = gateway.drop.filter(|_| request.is_kept_alive) {
        Some(Answer::Dropped(Duration::from_millis(ms)))
    } else if let Some(refusal) = gateway.refusal(&prompted.body, prompted.stated_max_tokens()) {
        Some(refusal)
    } else if wire.json_body {
        let choice = json!({"message": {"content": "Hello"}, "finish_reason": "stop"});
        Some(Answer::json(json!({"choices": [choice]})))
    } else if wire.html {
        Some(Answer::ok(
            "text/html",
            "<!doctype html>\n<title>Sign in</title>\n",
        ))
    } else if wire.empty_body {
        Some(Answer::ok("text/event-stream", ""))
    } else if wire.endless_line {
        Some(Answer::Endless { opening: "data: " })
    } else {
        None
    }
}
