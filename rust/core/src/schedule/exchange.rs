//! One request and its reply, on one connection.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::clock::{self, Arrival, now_ns};
use crate::failure::{Failure, Kind};
use crate::record::{Record, Ticket};
use crate::request::{Heard, Request, length_of};
use crate::schedule::crew::Worker;
use crate::schedule::rules::is_keep_alive_race;
use crate::schedule::shared::Shared;
use crate::schedule::streams::Stream;
use crate::transport::link::Link;
use crate::transport::target::Target;
use crate::wire::delta::finish;
use crate::wire::observed::Observed;
use crate::wire::reply::{Expected, Reply};

/// After the last event, the body's end is worth this long a wait: it saves the connection.
const BODY_END_NS: i64 = 200_000_000;

/// Dropping it files its record, so a request that is cancelled or panics is recorded too.
pub struct Exchange<'a> {
    shared: &'a Shared,
    /// The one whose thread runs it.
    worker: &'a Worker,
    request: &'a Request,
    ticket: Ticket,
    reply: Reply,
    /// Whether any byte has come back.
    answered: bool,
    end_ns: Option<i64>,
    /// The tokens that the meter knows of, and when the last of them came.
    metered_tokens: i64,
    metered_ns: i64,
    stream: &'a mut Stream,
}

pub enum Ended {
    /// It has its reply if a later turn needs it.
    Completed {
        reply: Option<Heard>,
    },
    Failed {
        retry_after_s: Option<f64>,
    },
}

impl<'a> Exchange<'a> {
    pub fn new(
        shared: &'a Shared,
        worker: &'a Worker,
        request: &'a Request,
        ticket: Ticket,
        stream: &'a mut Stream,
    ) -> Self {
        let expected = Expected {
            api: request.turn().api,
            max_tokens: ticket.max_tokens,
            is_history: !request.is_last(),
            has_tokenizer: shared.load.has_tokenizer,
            doubts_constant_count: shared.targets[ticket.target]
                .sends_false_counts
                .load(Relaxed),
        };
        Self {
            shared,
            worker,
            request,
            ticket,
            reply: Reply::new(expected),
            answered: false,
            end_ns: None,
            metered_tokens: 0,
            metered_ns: 0,
            stream,
        }
    }

    fn target(&self) -> &'a Target {
        &self.shared.targets[self.ticket.target]
    }

    pub fn worker_index(&self) -> usize {
        self.worker.index
    }

    pub async fn run(&mut self) -> Ended {
        let cause = self.attempt().await.err();
        self.reply.close(cause);
        if self.reply.seen().failure.is_some() {
            self.end_ns = Some(now_ns());
            return Ended::Failed {
                retry_after_s: self.reply.retry_after_s(),
            };
        }
        self.end_ns = Some(self.reply.end_ns().unwrap_or_else(now_ns));
        let is_history = !self.request.is_last();
        Ended::Completed {
            reply: is_history.then(|| self.heard()),
        }
    }

    fn heard(&self) -> Heard {
        let seen = self.reply.seen();
        // One that reached its length may only seem short, where nothing counted it.
        let is_whole = seen
            .finish_reason
            .as_deref()
            .is_none_or(|why| why.as_bytes() == finish::LENGTH);
        let missing = (self.ticket.max_tokens - self.reply.likely_tokens()).max(0);
        Heard {
            missing_tokens: if is_whole { 0 } else { missing as i32 },
            text: self.reply.text_for_history(),
        }
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        let own = self.stream.link.take().and_then(|link| link.if_open());
        let mut idle = own.or_else(|| self.shared.crew.idle_link(self.worker, self.ticket.target));
        loop {
            let reused = idle.is_some();
            // Cold futures are boxed, to keep small the state that each token touches.
            let mut link = match idle.take() {
                Some(link) => link,
                None => Box::pin(Self::connect(self.shared, self.target())).await?,
            };
            let sent_ns = Box::pin(self.send(&mut link)).await?;
            let result = self.receive(&mut link, sent_ns).await;
            if result.is_ok() && self.reply.leaves_connection_reusable() {
                self.stream.link = Some(Box::new(link));
            }
            let timed_out = result
                .as_ref()
                .is_err_and(|failure| failure.kind == Kind::Timeout);
            let was_dropped = reused && !self.answered && !timed_out;
            let round_trip_ns = self.target().round_trip_ns();
            if !(was_dropped && is_keep_alive_race(now_ns() - sent_ns, round_trip_ns)) {
                return result;
            }
            self.ticket.reconnects += 1;
        }
    }

    async fn connect(shared: &Shared, target: &Target) -> Result<Link, Failure> {
        if let Some(most) = shared.load.max_connections
            && shared.dispatcher.in_flight() > most
        {
            return Err(Kind::Client.because(format!(
                "this machine's open-file limit has room for {most} requests at once. \
                 Raise `ulimit -n`, lower the rate, or cap it with --max-in-flight"
            )));
        }
        target.connect().await
    }

    /// Returns the time of sending.
    async fn send(&mut self, link: &mut Link) -> Result<i64, Failure> {
        let path = self.target().path_of(&self.request.turn().route);
        let body = self.request.body(self.ticket.request_id);
        let head =
            self.target()
                .request_head(&path, Some(length_of(&body)), self.request.routing_key());
        let whole = [head.as_bytes()].into_iter().chain(body);
        let mut slices: Vec<_> = whole.map(IoSlice::new).collect();
        let mut sent_ns = 0;
        let note_time = || {
            sent_ns = now_ns();
            // A request that is sent again has been waiting since the first time.
            self.ticket.sent_ns.get_or_insert(sent_ns);
        };
        let limit = Duration::from_nanos(self.shared.load.timeout_ns as u64);
        match timeout(limit, link.send(&mut slices, note_time)).await {
            Ok(Err(error)) if sent_ns == 0 => Err(cut_short(error)),
            // A server may refuse before it has read the body. Its answer says more than the
            // write's error.
            Ok(_) => Ok(sent_ns),
            Err(_) => Err(self.timed_out()),
        }
    }

    async fn receive(&mut self, link: &mut Link, sent_ns: i64) -> Result<(), Failure> {
        let mut deadline_ns = self.deadline_after(sent_ns);
        let mut alarm = pin!(sleep(clock::until(deadline_ns)));
        let mut awaits_body_end = false;
        // How many workers there were when the request last found itself at home.
        let mut settled_among = 0;
        while !self.reply.is_over() {
            let working = self.shared.crew.working().len();
            if settled_among != working && self.go_home(link).await.map_err(cut_short)? {
                settled_among = working;
            }
            let read = poll_fn(|cx| {
                self.reply.prefetch();
                link.poll_receive(cx, &mut |bytes, arrival| {
                    self.answered = true;
                    let ns = arrival.ns.max(sent_ns);
                    self.reply.feed(bytes, Arrival { ns, ..arrival });
                })
            });
            let woke_ns = tokio::select! {
                biased;
                read = read => {
                    let Some(arrival) = read.map_err(cut_short)? else { return Ok(()) };
                    if self.meter_tokens(arrival) {
                        deadline_ns = self.deadline_after(arrival.read_ns);
                    }
                    arrival.read_ns
                }
                // Tokens move the deadline but not the alarm, which is reset only when it rings.
                () = &mut alarm => {
                    alarm.as_mut().reset(instant_at(deadline_ns));
                    now_ns()
                }
            };
            if self.reply.saw_done() && !awaits_body_end {
                awaits_body_end = true;
                deadline_ns = woke_ns + BODY_END_NS;
                alarm.as_mut().reset(instant_at(deadline_ns));
            }
            if woke_ns >= deadline_ns {
                return Err(self.timed_out());
            }
        }
        Ok(())
    }

    /// Has the stream's own worker run the request and read its connection. Returns false if that
    /// must wait until after the next read.
    async fn go_home(&mut self, link: &mut Link) -> io::Result<bool> {
        let home = self.shared.home_of(self.stream, self.worker);
        let needs_new_reader = !link.is_read_by(home.index);
        if needs_new_reader && !link.try_leave_worker()? {
            return Ok(false);
        }
        if home.index != self.worker.index {
            let is_decoding = i64::from(self.metered_tokens > 0);
            self.worker.heart.decoding.add(-is_decoding);
            home.heart.decoding.add(is_decoding);
            self.worker = home;
            Box::pin(home.take_over()).await;
        }
        if needs_new_reader {
            link.join_worker(home.index, home.ring.get())?;
        }
        Ok(true)
    }

    fn deadline_after(&self, ns: i64) -> i64 {
        ns.saturating_add(self.shared.load.timeout_ns)
    }

    fn timed_out(&self) -> Failure {
        let seconds = self.shared.load.timeout_ns as f64 / 1e9;
        Kind::Timeout.because(format!("timed out: no token for {seconds} s (--timeout)"))
    }

    /// Tells the meter of the tokens in the last read, and says whether there were any.
    fn meter_tokens(&mut self, arrival: Arrival) -> bool {
        let new_tokens = self.reply.seen().output_tokens - self.metered_tokens;
        if new_tokens <= 0 {
            return false;
        }
        #[cfg(test)]
        crate::panics::panic_if_asked(&self.shared.load, "request");
        let counts = &self.worker.counts;
        if self.metered_tokens == 0 {
            let meter = &self.shared.meter.load;
            self.worker.heart.decoding.add(1);
            meter.decoding.add(1);
            if !std::mem::replace(&mut self.stream.heard, true) {
                meter.streams_heard.add(1);
            }
        } else {
            counts.paced_tokens.add_alone(new_tokens);
            counts.paced_ns.add_alone(arrival.ns - self.metered_ns);
        }
        self.metered_tokens += new_tokens;
        self.metered_ns = arrival.ns;
        counts.tokens.add_alone(new_tokens);
        counts.reads.add_alone(1);
        counts.stamped_reads.add_alone(i64::from(arrival.by_kernel));
        counts.read_wait_ns.add_alone(arrival.read_ns - arrival.ns);
        true
    }

    /// This may run during a panic, when a second one that escaped would abort the process.
    fn take_observed(&mut self) -> Observed {
        let reply = std::mem::take(&mut self.reply);
        let load = &self.shared.load;
        let observed = self.shared.panics.guard(|| {
            #[cfg(test)]
            crate::panics::panic_if_asked(load, "record");
            reply.into_observed(load.tokens_per_chunk)
        });
        let panicked = observed.is_none() || std::thread::panicking();
        let mut seen = observed.unwrap_or_default();
        if panicked {
            let message = "llmload's core panicked during this request";
            seen.failure = Some(Kind::Client.because(message));
        }
        if seen.refutes_constant_count {
            self.target().sends_false_counts.store(true, Relaxed);
        }
        seen
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let seen = self.take_observed();
        let failed = seen.failure.is_some();
        let cancelled = self.end_ns.is_none();
        let meter = &self.shared.meter.load;
        if self.metered_tokens > 0 {
            self.worker.heart.decoding.add(-1);
            meter.decoding.add(-1);
        }
        meter.ended_tokens.add(self.metered_tokens);
        meter.failed.add(i64::from(failed));
        meter.completed.add(i64::from(!failed && !cancelled));
        self.worker.records.file(
            Record {
                ticket: self.ticket,
                model: self.request.turn().model.clone(),
                seen,
                end_ns: self.end_ns.unwrap_or_else(now_ns),
                cancelled,
            },
            self.request,
        );
    }
}

fn instant_at(ns: i64) -> Instant {
    Instant::now() + clock::until(ns)
}

fn cut_short(error: io::Error) -> Failure {
    let Failure { kind, message, .. } = Failure::from_io(&error, Kind::CutShort);
    kind.because(format!("the stream was cut short: {message}"))
}
