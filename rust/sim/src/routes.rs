//! Which answer each path gets.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::answer::Answer;
use crate::api::Api;
use crate::client::Client;
use crate::config::Config;
use crate::deployment::{Deployment, Replica};
use crate::generate::{Prompted, body_of, generate};
use crate::metrics;
use crate::request::Request;

pub fn answer(
    deployment: &Deployment,
    replica: &Replica,
    client: &Rc<Client>,
    request: Request,
) -> Answer {
    let config = &deployment.config;
    let faults = &config.fault_plan.faults.gateway;
    if !is_authorized(config, &request) {
        // It echoes the key, as some gateways do.
        let given = request.authorization.unwrap_or_default();
        return Answer::refusal(401, format!("Unauthorized: {given}"));
    }
    let is_missing = |route: &String| request.path.strip_prefix("/v1/") == Some(route);
    let api = Api::at(&request.path).filter(|_| !faults.no_route.iter().any(is_missing));
    if let (Some(api), "POST") = (api, request.method.as_str()) {
        let answer = generate(api, deployment, replica, client, &request);
        return answer.unwrap_or_else(|instead| instead);
    }
    match (request.method.as_str(), request.path.as_str()) {
        ("GET", "/health") => Answer::ok("text/plain", ""),
        ("GET", "/v1/models") => Answer::json(models(config)),
        _ if faults.generic => Answer::refusal(404, "Not Found"),
        ("GET", "/version") => Answer::json(json!({"version": env!("CARGO_PKG_VERSION")})),
        ("GET", "/metrics") if faults.endless_metrics => Answer::Endless { opening: "# HELP " },
        ("GET", "/metrics") => match faults.metrics_status {
            Some(status) => Answer::refusal(status, "simulated refusal"),
            None => Answer::ok(
                "text/plain; version=0.0.4",
                metrics::render(config, replica),
            ),
        },
        ("POST", "/tokenize") if !faults.no_tokenize => {
            tokenize(config, &request).unwrap_or_else(|refusal| refusal)
        }
        _ => Answer::refusal(404, "Not Found"),
    }
}

fn is_authorized(config: &Config, request: &Request) -> bool {
    match &config.api_key {
        Some(key) if request.path.starts_with("/v1") => {
            request.authorization == Some(format!("Bearer {key}"))
                || request.api_key.as_ref() == Some(key)
        }
        _ => true,
    }
}

fn models(config: &Config) -> Value {
    let faults = &config.fault_plan.faults.gateway;
    let is_anonymous = faults.generic || faults.generic_owner;
    let owner = if is_anonymous {
        "organization"
    } else {
        "llmload-sim"
    };
    let card = |id: &str| json!({"id": id, "object": "model", "owned_by": owner});
    let describe = |id: &str| {
        let mut model = card(id);
        if !faults.generic && !faults.no_limit {
            model["max_model_len"] = config.context_limit.into();
        }
        model
    };
    let mut models = vec![describe(&config.model)];
    if faults.second_model {
        models.push(describe("second-model"));
    }
    if let Some(name) = &faults.lora {
        let mut adapter = card(name);
        adapter["parent"] = config.model.as_str().into();
        adapter["max_model_len"] = Value::Null;
        models.push(adapter);
    }
    json!({"object": "list", "data": models})
}

fn tokenize(config: &Config, request: &Request) -> Result<Answer, Answer> {
    let body = body_of(request)?;
    let api = match body["messages"] {
        Value::Null => Api::Completions,
        _ => Api::Chat,
    };
    let tokens = Prompted::read(api, body, config)?.prompt.tokens;
    let count = tokens.len();
    let is_hidden = config.fault_plan.faults.gateway.no_limit;
    let limit = json!((!is_hidden).then_some(config.context_limit));
    // Written directly: a `Value` for each of a million tokens would stall the step loop.
    let ids = serde_json::to_string(&tokens).unwrap_or_default();
    let body = format!(r#"{{"count":{count},"max_model_len":{limit},"tokens":{ids}}}"#);
    Ok(Answer::json(body))
}
