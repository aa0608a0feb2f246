//! From a response's bytes to tokens, their times and an outcome. Nothing here does I/O.
//!
//! The bytes pass through `http`, `sse`, an API's adapter ([`openai`]) and `tally`.
//! [`reply`] joins them up.

pub mod chunk;
pub(crate) mod http;
mod repetition;
pub mod reply;
mod shape;
mod sse;
mod tally;
