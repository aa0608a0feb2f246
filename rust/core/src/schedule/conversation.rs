//! One job on one stream: its turns, and the pauses between them.

use std::sync::Arc;

use crate::clock::{self, now_ns};
use crate::load::{Job, Request};
use crate::record::Ticket;
use crate::schedule::exchange::{Ended, Exchange};
use crate::schedule::rules::Due;
use crate::schedule::shared::Shared;
use crate::schedule::streams::{Release, Stream};

pub struct Conversation {
    pub shared: Arc<Shared>,
    pub number: i64,
    /// Of the turn that is next to be sent.
    pub due: Due,
    pub stream: Stream,
}

impl Conversation {
    pub async fn run(mut self, job: Arc<Job>, release: Release) {
        let shared = self.shared.clone();
        let ended = shared.panics.guard_task(|| self.send_turns(job)).await;
        // A schedule's next job may go to any stream, and must not wait for a new connection.
        if let Some(link) = self.stream.link.take_if(|_| shared.load.scheduled) {
            shared.pool.put(*link);
        }
        // After a panic the stream is not given back, so that it starts nothing more.
        if ended.is_some() {
            release.give_back(self.stream, now_ns());
        }
    }

    async fn send_turns(&mut self, job: Arc<Job>) {
        let Some(mut request) = Request::first_of(job) else {
            return;
        };
        self.shared.meter.conversations.add(1);
        loop {
            let ticket = self.ticket(&request);
            request.set_tag(ticket.request_id as usize);
            let ended = Exchange::new(&self.shared, &request, ticket, &mut self.stream)
                .run()
                .await;
            let text = match ended {
                Ended::Completed { text } => text,
                Ended::Failed { retry_after_s } => return self.back_off(retry_after_s).await,
            };
            self.stream.back_off.note_success();
            let Some(text) = text else {
                return;
            };
            request.advance(text);
            if !self.think(request.turn().think_ns).await {
                return;
            }
        }
    }

    fn ticket(&self, request: &Request) -> Ticket {
        let started_before = self.shared.meter.started.add(1);
        Ticket {
            request_id: self.shared.load.first_request_id + started_before,
            conversation: self.number,
            turn: request.turn_index() as i32 + 1,
            stream: self.stream.index as i32,
            due_ns: self.due.ns,
            held_ns: self.due.held_ns,
            start_ns: now_ns(),
            sent_ns: None,
            intent: request.turn().intent,
            max_tokens: request.turn().max_tokens,
            reconnects: 0,
        }
    }

    /// Returns whether the next turn is still wanted.
    async fn think(&mut self, think_ns: i64) -> bool {
        self.due = Due::of_later_turn(now_ns(), think_ns);
        self.shared.admit(self.due.ns) && self.shared.pause(clock::until(self.due.ns)).await
    }

    /// A scheduled load keeps its times, whatever the server answers.
    async fn back_off(&mut self, retry_after_s: Option<f64>) {
        if !self.shared.load.scheduled {
            let length = self.stream.back_off.note_failure(retry_after_s);
            self.shared.pause(length).await;
        }
    }
}
