//! What is kept of a load: one flat record for each request, and live counts of them all.

pub mod batch;
pub(crate) mod beat;
mod cpu;
mod echo;
pub mod meter;
pub(crate) mod queue;
mod sanitize;
mod thread_clock;

use std::sync::Arc;

use crate::load::Intent;
use crate::wire::observed::Observed;

/// What is known of a request before its reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket {
    pub request_id: i64,
    pub conversation: i64,
    pub turn: i32,
    /// 0, or the number of the sub-agent that sent it.
    pub agent: i32,
    pub stream: i32,
    /// The index of its server.
    pub target: usize,
    pub due_ns: i64,
    /// How long it waited past its due time for a free stream.
    pub held_ns: i64,
    /// When we began to act on it, before any connecting.
    pub start_ns: i64,
    pub sent_ns: Option<i64>,
    pub intent: Intent,
    pub max_tokens: i64,
    /// The times that it was sent again.
    pub reconnects: i32,
}

#[derive(Debug)]
pub struct Record {
    pub ticket: Ticket,
    pub model: Option<Arc<str>>,
    pub seen: Observed,
    pub end_ns: i64,
    pub cancelled: bool,
}
