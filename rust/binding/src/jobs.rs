//! Python's description of a request's body, in the core's terms.

use std::sync::Arc;

use llmload_core::load::{Intent, Piece, Turn};
use llmload_core::prose;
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

type Tokens = Option<i32>;
pub type TurnFields<'py> = (
    String,
    Vec<Bound<'py, PyAny>>,
    i64,
    Tokens,
    Tokens,
    Tokens,
    i64,
);

pub fn turns_of(all_fields: Vec<TurnFields>) -> PyResult<Vec<Turn>> {
    let mut turns: Vec<Turn> = Vec::with_capacity(all_fields.len());
    for fields in all_fields {
        let (path, pieces, think_ns, prompt_tokens, cached_tokens, output_tokens, max_tokens) =
            fields;
        let body_before = turns.last().map_or(&[][..], |turn| &turn.body);
        let convert = |(place, piece)| piece_of(piece, body_before.get(place));
        let body = pieces.iter().enumerate().map(convert);
        turns.push(Turn {
            path,
            body: body.collect::<PyResult<_>>()?,
            think_ns,
            intent: Intent {
                prompt_tokens,
                cached_tokens,
                output_tokens,
            },
            max_tokens,
        });
    }
    Ok(turns)
}

/// `before` is the piece in its place in the turn before. A history that both have is held once.
fn piece_of(piece: &Bound<PyAny>, before: Option<&Piece>) -> PyResult<Piece> {
    if let Ok(text) = piece.cast::<PyString>() {
        let text = text.to_str()?;
        return Ok(Piece::Text(match before {
            Some(Piece::Text(held)) if **held == *text => held.clone(),
            _ => text.into(),
        }));
    }
    if let Ok(block) = piece.cast::<Block>() {
        return Ok(Piece::Block(block.get().0.clone()));
    }
    if piece.is_instance_of::<PyInt>() {
        return piece.extract().map(Piece::Reply);
    }
    piece.extract().map(Piece::Shuffled)
}
