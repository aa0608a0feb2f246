//! Usage: bare-server PORT TTFT_MS STEP_MS
//!
//! An OpenAI-style server on loopback that costs little more than its system calls, so that a
//! benchmark finds the client's limit. Like a batching engine, each step writes one token to every
//! stream that is at least TTFT_MS old. With STEP_MS 0 it writes as fast as the client reads.
//! `GET /truth` says what it has sent since it was last asked. Several may share one port.

mod chunked;
mod connection;
mod reply;
mod request;
mod server;
mod truth;
mod typed;

use std::io;
use std::time::Duration;

use server::{Pace, Server};

const USAGE: &str = "usage: bare-server PORT TTFT_MS STEP_MS";

fn main() -> io::Result<()> {
    let (port, pace) = arguments().ok_or_else(|| io::Error::other(USAGE))?;
    Server::listen(port, pace)?.run()
}

fn arguments() -> Option<(u16, Pace)> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [port, ttft, step] = &words[..] else {
        return None;
    };
    let pace = Pace {
        ttft: milliseconds(ttft)?,
        step: Some(milliseconds(step)?).filter(|step| !step.is_zero()),
    };
    Some((port.parse().ok()?, pace))
}

fn milliseconds(word: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(word.parse::<f64>().ok()? / 1e3).ok()
}
