//! Replies of embeddings.

use llmload_core::failure::Kind;
use llmload_core::wire::api::Api;
use llmload_core::wire::observed::Observed;
use llmload_core::wire::reply::Expected;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::events::{EXPECTED, HEAD, fed};
use crate::{capture, cut_up, failure};

fn read_in(inputs: usize, pieces: Vec<&[u8]>) -> Observed {
    let api = Api::Embeddings { inputs };
    let reads = [HEAD.as_bytes()].into_iter().chain(pieces);
    let mut reply = fed(Expected { api, ..EXPECTED }, (0..).zip(reads));
    reply.close(None);
    reply.into_observed(1.0)
}

fn read(inputs: usize, body: &str) -> Observed {
    read_in(inputs, vec![body.as_bytes()])
}

#[test]
fn each_real_reply_gives_its_two_vectors_and_ends_with_its_last_byte() {
    for (engine, name) in [
        ("vllm-0.32.0", "embeddings.json"),
        ("vllm-0.32.0", "embeddings-base64.json"),
        ("llama.cpp-b9222", "embeddings.json"),
    ] {
        let body = capture(engine, name);
        let pieces = cut_up(body.as_bytes(), &[1000]);
        let last_ns = pieces.len() as i64;
        let seen = read_in(2, pieces);
        assert_eq!(seen.failure, None, "{engine} {name}");
        assert_eq!((seen.dimensions, seen.prompt_tokens), (Some(384), Some(12)));
        assert_eq!((seen.finish_ns, seen.output_tokens), (Some(last_ns), 0));
        for inputs in [1, 3] {
            assert_eq!(failure(read(inputs, &body)).0, Kind::Vectors);
        }
    }
}

#[test]
fn a_reply_that_lacks_a_vector_in_any_way_fails() {
    let cases = [
        (
            r#"{"data":[{"embedding":[1]},{"embedding":[]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":[ ]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":""}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":null}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":7}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"object":"embedding"}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1,2]},{"embedding":[1,NaN]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1,2]},{"embedding":[1,null]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1,2]},{"embedding":[1]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"index":0,"embedding":[1]},{"index":0,"embedding":[1]}]}"#,
            Kind::Vectors,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":[1"#,
            Kind::CutShort,
        ),
        (
            r#"{"data":[{"embedding":[1]},{"embedding":[1]}]"#,
            Kind::CutShort,
        ),
        (r#"{"error":{"message":"out of memory"}}"#, Kind::Stream),
        (r#"{"embeddings":[[1],[2]]}"#, Kind::Protocol),
        ("<html>", Kind::Protocol),
        ("", Kind::Protocol),
    ];
    for (body, kind) in cases {
        assert_eq!(failure(read(2, body)).0, kind, "{body}");
    }
}

#[test]
fn a_vector_for_each_token_is_one_input_s() {
    let body = r#"{"data":[{"embedding":[[1,2],[3,4]]},{"embedding":[[1,2]]}]}"#;
    assert_eq!(read(2, body).failure, None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        cases: 500,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_reply_that_serde_writes_gives_its_counts(
        vector in vec(-1e30..1e30f64, 1..20),
        inputs in 1..6usize,
        decoy in r#"("embedding":\[|[\\"\]\[,n ])*"#,
        is_pretty in any::<bool>(),
        read_sizes in vec(1..90usize, 1..9),
    ) {
        let item = |index| json!({"index": index, "embedding": vector, "text": decoy});
        let data: Vec<_> = (0..inputs).map(item).collect();
        let body = json!({"data": data, "model": decoy, "usage": {"total_tokens": 9}});
        let body = if is_pretty { format!("{body:#}") } else { body.to_string() };
        let seen = read_in(inputs, cut_up(body.as_bytes(), &read_sizes));
        prop_assert_eq!(seen.failure, None);
        prop_assert_eq!((seen.dimensions, seen.prompt_tokens), (Some(vector.len() as i32), Some(9)));
    }
}
