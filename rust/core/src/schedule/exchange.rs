//! One streamed request on one connection.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::clock::{self, Arrival, now_ns};
use crate::driver::Shared;
use crate::failure::{Failure, Kind};
use crate::load::Turn;
use crate::record::{Record, Ticket};
use crate::transport::link::Link;
use crate::wire::reply::Reply;

/// After `[DONE]`, the end of the body is worth this long a wait: it makes the connection reusable.
const BODY_END_NS: i64 = 200_000_000;

/// Dropping it files its record, so a request that is cancelled halfway is recorded too.
pub struct Exchange<'a> {
    shared: &'a Shared,
    ticket: Ticket,
    reply: Reply,
    end_ns: Option<i64>,
    /// The tokens that the meter knows of.
    metered: i64,
    metered_ns: i64,
    stream_heard: &'a mut bool,
}

pub enum Ended {
    /// With the reply's text, if it was kept.
    Completed(Vec<u8>),
    Failed {
        retry_after_s: Option<f64>,
    },
}

impl<'a> Exchange<'a> {
    pub fn new(
        shared: &'a Shared,
        ticket: Ticket,
        reply: Reply,
        stream_heard: &'a mut bool,
    ) -> Self {
        Self {
            shared,
            ticket,
            reply,
            end_ns: None,
            metered: 0,
            metered_ns: 0,
            stream_heard,
        }
    }

    pub async fn run(&mut self, turn: &Turn, history: &[Vec<u8>]) -> Ended {
        let cause = self.attempt(turn, history).await.err();
        self.reply.close(cause);
        let seen = self.reply.seen();
        let finished_ns = seen.finish_ns.max(seen.chunk_ns.last().copied());
        self.end_ns = Some(
            finished_ns
                .filter(|_| seen.failure.is_none())
                .unwrap_or_else(now_ns),
        );
        match seen.failure {
            None => Ended::Completed(seen.text.clone().unwrap_or_default()),
            Some(_) => Ended::Failed {
                retry_after_s: self.reply.retry_after_s(),
            },
        }
    }

    async fn attempt(&mut self, turn: &Turn, history: &[Vec<u8>]) -> Result<(), Failure> {
        let mut idle = self.shared.pool.take();
        loop {
            let (reused, mut answered) = (idle.is_some(), false);
            let mut link = match idle.take() {
                Some(link) => link,
                None => Box::pin(self.shared.target.connect()).await?,
            };
            let result = self.converse(&mut link, turn, history, &mut answered).await;
            if result.is_ok() && self.reply.leaves_connection_reusable() {
                self.shared.pool.put(link);
            }
            // A server may close an idle connection just as we reuse it. That is not its failure.
            if !reused
                || answered
                || result
                    .as_ref()
                    .is_err_and(|failure| failure.kind == Kind::Timeout)
            {
                return result;
            }
        }
    }

    async fn converse(
        &mut self,
        link: &mut Link,
        turn: &Turn,
        history: &[Vec<u8>],
        answered: &mut bool,
    ) -> Result<(), Failure> {
        let sent_ns = Box::pin(self.send(link, turn, history)).await?;
        let mut deadline = sent_ns + self.shared.load.timeout_ns;
        let mut alarm = std::pin::pin!(sleep(clock::until(deadline)));
        let mut saw_done = false;
        while !self.reply.is_over() {
            let reply = &mut self.reply;
            let receive = poll_fn(|cx| {
                reply.prefetch();
                link.poll_receive(cx, &mut |bytes, arrival| {
                    *answered = true;
                    reply.feed(
                        bytes,
                        Arrival {
                            ns: arrival.ns.max(sent_ns),
                            ..arrival
                        },
                    );
                })
            });
            let now = tokio::select! {
                biased;
                received = receive => {
                    let Some(arrival) = received.map_err(cut_short)? else { return Ok(()) };
                    if self.meter(arrival) {
                        deadline = arrival.read_ns + self.shared.load.timeout_ns;
                    }
                    arrival.read_ns
                }
                // Tokens move the deadline but not the alarm, which is reset only when it rings.
                () = &mut alarm => {
                    alarm.as_mut().reset(Instant::now() + clock::until(deadline));
                    now_ns()
                }
            };
            if self.reply.saw_done() && !std::mem::replace(&mut saw_done, true) {
                deadline = now + BODY_END_NS;
                alarm
                    .as_mut()
                    .reset(Instant::now() + clock::until(deadline));
            }
            if now >= deadline {
                return Err(self.timed_out());
            }
        }
        Ok(())
    }

    async fn send(
        &mut self,
        link: &mut Link,
        turn: &Turn,
        history: &[Vec<u8>],
    ) -> Result<i64, Failure> {
        let replies = || history.iter().take(turn.pieces.len().saturating_sub(1));
        let length = turn.pieces.iter().chain(replies()).map(Vec::len).sum();
        link.queue(
            self.shared
                .target
                .request_head(&turn.path, Some(length))
                .as_bytes(),
        )
        .map_err(cut_short)?;
        let mut replies = replies();
        for piece in turn
            .pieces
            .iter()
            .flat_map(|piece| [Some(piece), replies.next()])
            .flatten()
        {
            link.queue(piece).map_err(cut_short)?;
        }
        let sent_ns = *self.ticket.sent_ns.insert(now_ns());
        // A server may refuse before it has read the whole body; its answer says more than the write's error.
        let limit = Duration::from_nanos(self.shared.load.timeout_ns as u64);
        let _ = timeout(limit, link.flush())
            .await
            .map_err(|_| self.timed_out())?;
        Ok(sent_ns)
    }

    fn timed_out(&self) -> Failure {
        let seconds = self.shared.load.timeout_ns as f64 / 1e9;
        Kind::Timeout.because(format!("timed out: no token for {seconds} s (--timeout)"))
    }

    /// Tells the meter of the tokens in the last read, and says whether there were any.
    fn meter(&mut self, arrival: Arrival) -> bool {
        let (meter, tokens) = (&self.shared.meter, self.reply.seen().output_tokens);
        if tokens == self.metered {
            return false;
        }
        if self.metered == 0 {
            meter.decoding.add(1);
            meter
                .streams_heard
                .add(i64::from(!std::mem::replace(self.stream_heard, true)));
        } else {
            meter.paced_tokens.add(tokens - self.metered);
            meter.paced_ns.add(arrival.ns - self.metered_ns);
        }
        self.metered_ns = arrival.ns;
        meter
            .tokens
            .add(tokens - std::mem::replace(&mut self.metered, tokens));
        meter.reads.add(1);
        meter.stamped_reads.add(i64::from(arrival.by_kernel));
        meter.read_wait_ns.add(arrival.read_ns - arrival.ns);
        true
    }
}

fn cut_short(error: std::io::Error) -> Failure {
    let failure = Failure::from_io(&error, Kind::CutShort);
    failure
        .kind
        .because(format!("the stream was cut short: {}", failure.message))
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let reply = std::mem::take(&mut self.reply);
        let seen = self
            .shared
            .panics
            .guard(|| reply.into_observed(self.shared.load.tokens_per_chunk));
        let panicked = seen.is_none() || std::thread::panicking();
        let mut seen = seen.unwrap_or_default();
        if panicked {
            seen.failure =
                Some(Kind::Client.because("llmload's core panicked during this request"));
        }
        seen.text = None;
        let meter = &self.shared.meter;
        meter.decoding.add(-i64::from(self.metered > 0));
        meter.failed.add(i64::from(seen.failure.is_some()));
        meter
            .completed
            .add(i64::from(seen.failure.is_none() && self.end_ns.is_some()));
        let (end_ns, cancelled) = (self.end_ns.unwrap_or_else(now_ns), self.end_ns.is_none());
        self.shared.records.lock().push_back(Record {
            ticket: self.ticket,
            seen,
            end_ns,
            cancelled,
        });
    }
}
