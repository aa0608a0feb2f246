//! Streams requests to an OpenAI-compatible server and records what happened, and when.
//!
//! It knows nothing of sweeps, engines or statistics. From the socket up: [`link`] (TCP, TLS and
//! receive stamps), `http`, `sse`, [`chunk`] (JSON) and [`reply`] (tokens). [`driver`] runs a [`load`].
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod chunk;
pub mod clock;
mod cpu;
mod crew;
pub mod driver;
mod exchange;
pub mod failure;
pub mod fetch;
mod http;
pub mod link;
pub mod load;
pub mod meter;
pub mod panics;
mod pool;
mod prefetch;
pub mod record;
mod repetition;
pub mod reply;
mod schedule;
mod shape;
mod socket;
mod sse;
mod tally;
pub mod target;
pub mod timer;
pub mod tls;
