//! From a response's bytes to tokens, their times and an outcome. Nothing here does I/O.
//!
//! The bytes pass through `http`, `sse`, an API's adapter ([`openai`]) and `tally`.
//! [`reply`] joins them up.

pub mod delta;
mod error_body;
mod hidden;
pub(crate) mod http;
mod json;
mod ledger;
pub mod observed;
pub mod openai;
mod repetition;
pub mod reply;
mod shape;
mod span;
mod spread;
mod sse;
mod tally;
mod text;
mod uncounted;
