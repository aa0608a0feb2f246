//! `/metrics`, under vLLM's names, so that a dashboard made for vLLM reads it.

use std::fmt::Write;

use crate::config::Config;
use crate::deployment::Replica;
use crate::engine::Engine;

pub fn render(config: &Config, replica: &Replica) -> String {
    let model = serde_json::Value::from(config.model.as_str());
    let by_rank = Vec::from_iter(replica.ranks.iter().map(|engine| values(config, engine)));
    let mut text = String::new();
    for (place, (name, _)) in by_rank[0].iter().enumerate() {
        let series = by_rank.iter().enumerate().map(|(rank, values)| {
            (
                format!(r#"{{engine="{rank}",model_name={model}}}"#),
                values[place].1,
            )
        });
        write_family(&format!("vllm:{name}"), series, &mut text);
    }
    let caches = (0..config.ranks).map(|rank| (cache_labels(config, rank), 1.0));
    write_family("vllm:cache_config_info", caches, &mut text);
    let started = [(String::new(), replica.started_s)];
    write_family("process_start_time_seconds", started, &mut text);
    text
}

/// Each series is its labels, in their braces, and its value.
fn write_family(name: &str, series: impl IntoIterator<Item = (String, f64)>, text: &mut String) {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let _ = writeln!(text, "# TYPE {name} {kind}");
    for (labels, value) in series {
        let _ = writeln!(text, "{name}{labels} {value}");
    }
}

fn values(config: &Config, engine: &Engine) -> Vec<(&'static str, f64)> {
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
    let tokens_per_step = config.speculation.tokens_per_step;
    if tokens_per_step > 1 {
        // Each step drafts as many tokens as it can yield.
        // All but one of those that it does yield count as accepted.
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

fn cache_labels(config: &Config, rank: usize) -> String {
    let capacity = config.capacity;
    let window = config.fault_plan.faults.engine.sliding_window;
    let window = window.map_or("None".into(), |tokens| tokens.to_string());
    let caching = if capacity.prefix_cache {
        "True"
    } else {
        "False"
    };
    let labels = [
        format!(r#"block_size="{}""#, capacity.block_size),
        format!(r#"engine="{rank}""#),
        format!(r#"enable_prefix_caching="{caching}""#),
        format!(r#"kv_cache_size_tokens="{}""#, capacity.usable_tokens()),
        // As in vLLM, every rank repeats the total of all.
        format!(r#"num_gpu_blocks="{}""#, capacity.blocks() * config.ranks),
        format!(r#"sliding_window="{window}""#),
    ];
    format!("{{{}}}", labels.join(","))
}
