//! `/metrics`, under vLLM's names, so that a dashboard made for vLLM reads it.

use crate::engine::Engine;

pub fn render(engine: &Engine) -> String {
    let (scheduler, capacity) = (engine.scheduler.borrow(), engine.config.capacity);
    let counters = scheduler.counters;
    let mut series = vec![
        ("num_requests_running", scheduler.running.len() as f64),
        ("num_requests_waiting", scheduler.waiting.len() as f64),
        ("kv_cache_usage_perc", scheduler.kv.usage()),
        ("num_preemptions_total", counters.preemptions as f64),
        ("prompt_tokens_total", counters.prompt_tokens as f64),
        ("generation_tokens_total", counters.generated_tokens as f64),
        ("prefix_cache_queries_total", counters.prompt_tokens as f64),
        ("prefix_cache_hits_total", counters.cached_tokens as f64),
    ];
    if capacity.tokens_per_step > 1 {
        // Each step drafts as many tokens as it yields, and all but one of them are accepted.
        series.extend([
            ("spec_decode_num_drafts_total", counters.decode_steps as f64),
            (
                "spec_decode_num_draft_tokens_total",
                (counters.decode_steps * capacity.tokens_per_step) as f64,
            ),
            (
                "spec_decode_num_accepted_tokens_total",
                counters
                    .decoded_tokens
                    .saturating_sub(counters.decode_steps) as f64,
            ),
        ]);
    }
    let model = serde_json::Value::from(engine.config.model.as_str());
    let mut text = String::new();
    for (name, value) in series {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        text += &format!(
            "# TYPE vllm:{name} {kind}\nvllm:{name}{{engine=\"0\",model_name={model}}} {value}\n"
        );
    }
    let (block_size, blocks) = (
        capacity.block_size,
        capacity.kv_tokens / capacity.block_size,
    );
    let caching = if capacity.prefix_cache {
        "True"
    } else {
        "False"
    };
    text + &format!(
        "# TYPE vllm:cache_config_info gauge\nvllm:cache_config_info{{block_size=\"{block_size}\",engine=\"0\",\
         enable_prefix_caching=\"{caching}\",kv_cache_size_tokens=\"{}\",num_gpu_blocks=\"{blocks}\"}} 1\n",
        blocks * block_size
    )
}
