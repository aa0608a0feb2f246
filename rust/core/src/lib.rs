//! Sends requests to an LLM server and records what happened, and when.
//!
//! It knows nothing of sweeps, engines or statistics. Each of these uses only those after it:
//! [`driver`], [`schedule`], [`record`] and [`transport`], [`wire`], and the remaining basics.

pub mod album;
pub mod clock;
pub mod driver;
pub mod failure;
pub mod load;
pub mod panics;
mod prefetch;
pub mod prose;
mod random;
pub mod record;
mod request;
pub mod schedule;
pub mod share;
pub mod transport;
pub mod wire;
