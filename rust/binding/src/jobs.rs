//! Python's description of a request's body, in the core's terms.

use std::sync::Arc;

use llmload_core::load::{Base, Branch, Intent, Job, Origin, Piece, Turn};
use llmload_core::wire::api::Api;
use llmload_core::{album, prose};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

#[pyclass(frozen, module = "llmload._core")]
pub struct Prose(Arc<prose::Prose>);

#[pymethods]
impl Prose {
    #[new]
    fn new(vocabulary: &str, seed: u64) -> PyResult<Self> {
        let vocabulary = serde_json::from_str(vocabulary)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self(Arc::new(prose::Prose::new(vocabulary, seed))))
    }

    fn block(
        &self,
        tag_key: u64,
        passage_key: u64,
        units: usize,
        variants: Option<u64>,
        is_trimmed: bool,
    ) -> Block {
        Block(prose::Block {
            prose: self.0.clone(),
            tag_key,
            passage_key,
            units,
            variants,
            is_trimmed,
        })
    }
}

#[pyclass(frozen, module = "llmload._core")]
pub struct Block(prose::Block);

#[pymethods]
impl Block {
    fn text(&self, conversation: u64) -> String {
        self.0.slices(conversation).collect()
    }
}

#[pyclass(frozen, module = "llmload._core")]
pub struct Album(Arc<album::Album>);

#[pymethods]
impl Album {
    #[new]
    fn new(py: Python, width: u16, height: u16, seed: u64) -> PyResult<Self> {
        if width.min(height) < album::SMALLEST_SIDE {
            return Err(PyValueError::new_err("the image is too small"));
        }
        let made = py.detach(|| album::Album::new(width, height, seed));
        let made = made.map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self(Arc::new(made)))
    }

    fn image(&self, key: u64, varies: bool) -> Image {
        let album = self.0.clone();
        Image(album::Image { album, key, varies })
    }
}

#[pyclass(frozen, module = "llmload._core")]
pub struct Image(album::Image);

#[pymethods]
impl Image {
    fn base64(&self, conversation: u64) -> String {
        self.0.slices(conversation).collect()
    }
}

type Tokens = Option<i32>;

/// The fields of `model.jobs.Job`, in their order. So for the next three.
#[derive(FromPyObject)]
struct JobFields<'py>(Vec<TurnFields<'py>>, Option<i64>, Option<i64>, u64, i32);

#[derive(FromPyObject)]
struct TurnFields<'py>(
    CallFields,
    Vec<Bound<'py, PyAny>>,
    i64,
    Tokens,
    Tokens,
    Tokens,
    i64,
    Tokens,
    Option<(usize, usize)>,
    Vec<BranchFields<'py>>,
);

#[derive(FromPyObject)]
struct CallFields(String, String, Option<String>, Option<i32>, Option<i32>);

#[derive(FromPyObject)]
struct BranchFields<'py>(i32, String, Bound<'py, PyAny>);

pub fn job_of(job: &Bound<PyAny>) -> PyResult<Job> {
    let JobFields(all_fields, offset_ns, routing_key, copies, turns_before) = job.extract()?;
    let mut turns = Vec::with_capacity(all_fields.len());
    for fields in all_fields {
        turns.push(turn_of(fields, &turns)?);
    }
    Ok(Job {
        offset_ns,
        turns,
        routing_key,
        copies,
        turns_before,
    })
}

fn turn_of(fields: TurnFields, earlier: &[Turn]) -> PyResult<Turn> {
    let TurnFields(
        CallFields(route, reply_form, model, images, inputs),
        pieces,
        think_ns,
        prompt_tokens,
        cached_tokens,
        output_tokens,
        max_tokens,
        resent_tokens,
        base,
        branches,
    ) = fields;
    Ok(Turn {
        route,
        api: api_of(&reply_form, inputs)?,
        model: model.map(Arc::from),
        base: base.map(|base| base_of(base, earlier)).transpose()?,
        body: pieces.iter().map(piece_of).collect::<PyResult<_>>()?,
        think_ns,
        intent: Intent {
            prompt_tokens,
            cached_tokens,
            output_tokens,
            resent_tokens,
            images,
            inputs,
        },
        max_tokens,
        branches: branches.iter().map(branch_of).collect::<PyResult<_>>()?,
    })
}

fn api_of(reply_form: &str, inputs: Option<i32>) -> PyResult<Api> {
    Ok(match reply_form {
        "chunks" => Api::Chunks,
        "responses" => Api::Responses,
        "messages" => Api::Messages,
        "vectors" => Api::Embeddings {
            inputs: inputs.unwrap_or(1) as usize,
        },
        other => return Err(PyValueError::new_err(format!("no reply is {other:?}"))),
    })
}

fn base_of((turn, pieces): (usize, usize), earlier: &[Turn]) -> PyResult<Base> {
    match earlier.get(turn) {
        Some(found) if pieces <= found.body.len() => Ok(Base { turn, pieces }),
        _ => Err(PyValueError::new_err("a base must lie in an earlier turn")),
    }
}

fn branch_of(BranchFields(agent, origin, job): &BranchFields) -> PyResult<Branch> {
    let origin = match origin.as_str() {
        "pause" => Origin::Pause,
        "sending" => Origin::Sending,
        "end" => Origin::End,
        other => return Err(PyValueError::new_err(format!("no origin is {other:?}"))),
    };
    Ok(Branch {
        agent: *agent,
        origin,
        job: Arc::new(job_of(job)?),
    })
}

fn piece_of(piece: &Bound<PyAny>) -> PyResult<Piece> {
    if let Ok(text) = piece.cast::<PyString>() {
        return Ok(Piece::Text(text.to_str()?.into()));
    }
    if let Ok(block) = piece.cast::<Block>() {
        return Ok(Piece::Block(block.get().0.clone()));
    }
    if let Ok(image) = piece.cast::<Image>() {
        return Ok(Piece::Image(image.get().0.clone()));
    }
    if piece.is_instance_of::<PyInt>() {
        return piece.extract().map(Piece::Reply);
    }
    piece.extract().map(Piece::Shuffled)
}
