//! `/metrics`, under vLLM's names, so that a dashboard made for vLLM reads it.

use crate::config::Capacity;
use crate::engine::Engine;

pub fn render(engine: &Engine) -> String {
    let model = serde_json::Value::from(engine.config.model.as_str());
    let labels = format!(r#"engine="0",model_name={model}"#);
    let mut text = String::new();
    for (name, value) in values(engine) {
        text += &series(name, &labels, value);
    }
    text + &series(
        "cache_config_info",
        &cache_labels(engine.config.capacity),
        1.0,
    )
}

fn series(name: &str, labels: &str, value: f64) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    format!("# TYPE vllm:{name} {kind}\nvllm:{name}{{{labels}}} {value}\n")
}

fn values(engine: &Engine) -> Vec<(&'static str, f64)> {
    let scheduler = engine.scheduler.borrow();
    let counters = scheduler.counters;
    let mut values = vec![
        ("num_requests_running", scheduler.running.len() as f64),
        ("num_requests_waiting", scheduler.waiting.len() as f64),
        ("kv_cache_usage_perc", scheduler.kv.usage()),
        ("num_preemptions_total", counters.preemptions as f64),
        ("prompt_tokens_total", counters.prompt_tokens as f64),
        ("generation_tokens_total", counters.generated_tokens as f64),
        ("prefix_cache_queries_total", counters.prompt_tokens as f64),
        ("prefix_cache_hits_total", counters.cached_tokens as f64),
    ];
    let tokens_per_step = engine.config.capacity.tokens_per_step;
    if tokens_per_step > 1 {
        // Each step drafts as many tokens as it yields, and all but one of them are accepted.
        let drafts = counters.decode_steps;
        let drafted = drafts * tokens_per_step;
        let accepted = counters.decoded_tokens.saturating_sub(drafts);
        values.extend([
            ("spec_decode_num_drafts_total", drafts as f64),
            ("spec_decode_num_draft_tokens_total", drafted as f64),
            ("spec_decode_num_accepted_tokens_total", accepted as f64),
        ]);
    }
    values
}

fn cache_labels(capacity: Capacity) -> String {
    let caching = if capacity.prefix_cache {
        "True"
    } else {
        "False"
    };
    let labels = [
        format!(r#"block_size="{}""#, capacity.block_size),
        r#"engine="0""#.to_owned(),
        format!(r#"enable_prefix_caching="{caching}""#),
        format!(r#"kv_cache_size_tokens="{}""#, capacity.usable_tokens()),
        format!(r#"num_gpu_blocks="{}""#, capacity.blocks()),
    ];
    labels.join(",")
}
