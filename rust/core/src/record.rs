//! One flat record a request, and its Arrow form.

mod cpu;
pub mod meter;

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, PrimitiveBuilder};
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, Float32Array, Int32Array, Int64Array, RecordBatch, StringArray,
};

use crate::failure::Kind;
use crate::load::Intent;
use crate::wire::observed::{CountedBy, Observed};

/// What is known of a request before its reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket {
    pub request_id: i64,
    pub job: i64,
    pub turn: i32,
    pub stream: i32,
    pub due_ns: i64,
    /// How long it waited past its due time for a free stream.
    pub held_ns: i64,
    /// When we began to act on it, before any connecting.
    pub start_ns: i64,
    pub sent_ns: Option<i64>,
    pub intent: Intent,
}

#[derive(Debug)]
pub struct Record {
    pub ticket: Ticket,
    pub seen: Observed,
    pub end_ns: i64,
    pub cancelled: bool,
}

impl Record {
    fn outcome(&self) -> &'static str {
        match (&self.seen.failure, self.cancelled) {
            (Some(_), _) => "error",
            (None, true) => "cancelled",
            (None, false) => "completed",
        }
    }

    fn error_kind(&self) -> Option<String> {
        Some(match (self.seen.failure.as_ref()?.kind, self.seen.status) {
            (Kind::Status, Some(status)) => format!("http_{status}"),
            (kind, _) => kind.name().to_owned(),
        })
    }

    fn counted_by(&self) -> &'static str {
        match self.seen.counted_by {
            CountedBy::Running => "running",
            CountedBy::Total => "total",
            CountedBy::Chunks => "chunks",
        }
    }
}

fn lists<T: ArrowPrimitiveType>(
    records: &[Record],
    values: fn(&Record) -> &[T::Native],
) -> ArrayRef {
    let total = records.iter().map(|record| values(record).len()).sum();
    let mut builder =
        ListBuilder::with_capacity(PrimitiveBuilder::<T>::with_capacity(total), records.len());
    for record in records {
        builder.values().append_slice(values(record));
        builder.append(true);
    }
    Arc::new(builder.finish())
}

pub fn to_batch(cell_id: &str, records: &[Record], secrets: &[String]) -> RecordBatch {
    macro_rules! column {
        ($array:ty, $value:expr) => {
            Arc::new(records.iter().map($value).collect::<$array>()) as ArrayRef
        };
    }
    let safe = |text: Option<&String>| text.map(|text| sanitize(text, secrets));
    let columns = [
        ("cell_id", column!(StringArray, |_| Some(cell_id))),
        ("request_id", column!(Int64Array, |r| r.ticket.request_id)),
        ("stream", column!(Int32Array, |r| r.ticket.stream)),
        (
            "response_id",
            column!(StringArray, |r| safe(r.seen.response_id.as_ref())),
        ),
        ("due_ns", column!(Int64Array, |r| r.ticket.due_ns)),
        ("sent_ns", column!(Int64Array, |r| r.ticket.sent_ns)),
        (
            "first_token_ns",
            column!(Int64Array, |r| r.seen.chunk_ns.first().copied()),
        ),
        ("end_ns", column!(Int64Array, |r| r.end_ns)),
        (
            "chunk_ns",
            lists::<Int64Type>(records, |r| &r.seen.chunk_ns),
        ),
        (
            "chunk_tokens",
            lists::<Int32Type>(records, |r| &r.seen.chunk_tokens),
        ),
        (
            "prompt_tokens",
            column!(Int32Array, |r| r.seen.prompt_tokens),
        ),
        (
            "cached_tokens",
            column!(Int32Array, |r| r.seen.cached_tokens),
        ),
        (
            "output_tokens",
            column!(Int64Array, |r| r.seen.output_tokens),
        ),
        ("outcome", column!(StringArray, |r| Some(r.outcome()))),
        (
            "finish_reason",
            column!(StringArray, |r| safe(r.seen.finish_reason.as_ref())),
        ),
        (
            "error",
            column!(StringArray, |r| safe(
                r.seen.failure.as_ref().map(|failure| &failure.message)
            )),
        ),
        ("repetition", column!(Float32Array, |r| r.seen.repetition)),
        ("error_kind", column!(StringArray, Record::error_kind)),
        ("conversation", column!(Int64Array, |r| r.ticket.job)),
        ("turn", column!(Int32Array, |r| r.ticket.turn)),
        ("held_ns", column!(Int64Array, |r| r.ticket.held_ns)),
        ("start_ns", column!(Int64Array, |r| r.ticket.start_ns)),
        (
            "first_answer_ns",
            column!(Int64Array, |r| r.seen.first_answer_ns),
        ),
        ("counted_by", column!(StringArray, |r| Some(r.counted_by()))),
        (
            "merged_chunks",
            column!(Int32Array, |r| r.seen.merged_chunks),
        ),
        (
            "unstamped_chunks",
            column!(Int32Array, |r| r.seen.unstamped_chunks),
        ),
        (
            "intended_prompt_tokens",
            column!(Int32Array, |r| r.ticket.intent.prompt_tokens),
        ),
        (
            "intended_cached_tokens",
            column!(Int32Array, |r| r.ticket.intent.cached_tokens),
        ),
        (
            "intended_output_tokens",
            column!(Int32Array, |r| r.ticket.intent.output_tokens),
        ),
        ("text_bytes", column!(Int64Array, |r| r.seen.text_bytes)),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .expect("every column has a value for each record")
}

fn sanitize(text: &str, secrets: &[String]) -> String {
    let text = secrets.iter().fold(text.to_owned(), |text, secret| {
        text.replace(secret, "<redacted>")
    });
    let printable = text
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    printable.take(600).collect()
}
