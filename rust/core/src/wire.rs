//! From a response's bytes to tokens, their times and an outcome. Nothing here does I/O.
//!
//! The bytes pass through `http`, `sse`, an [`api`]'s adapter and `tally`; or, where the reply is
//! vectors, through `http` and `embeddings`. [`reply`] joins them up.

pub mod api;
pub mod delta;
mod embeddings;
mod error_body;
mod hidden;
pub(crate) mod http;
mod json;
mod ledger;
mod messages;
mod node;
pub mod observed;
pub mod openai;
mod pattern;
mod repetition;
pub mod reply;
mod responses;
mod shape;
mod span;
mod spread;
mod sse;
mod tally;
mod text;
mod typed;
mod uncounted;
