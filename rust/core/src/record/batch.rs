//! The Arrow form of records.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, PrimitiveBuilder};
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, Float32Array, Int32Array, Int64Array, RecordBatch, StringArray,
    new_null_array,
};

use crate::failure::Kind;
use crate::record::Record;
use crate::wire::observed::CountedBy;

/// A batch of named columns, all nullable.
macro_rules! batch {
    ($($name:literal => $array:expr,)*) => {
        RecordBatch::try_from_iter_with_nullable([$(($name, $array, true)),*])
    };
}

/// What the records of one load have in common.
#[derive(Default)]
pub struct Origin<'a> {
    pub cell_id: &'a str,
    pub machine: Option<i32>,
    /// The name of each, by its index.
    pub targets: Vec<Option<&'a str>>,
}

pub fn to_batch(origin: &Origin, records: &[Record]) -> RecordBatch {
    macro_rules! column {
        ($array:ty, $value:expr) => {
            Arc::new(records.iter().map($value).collect::<$array>()) as ArrayRef
        };
    }
    let batch = batch! {
        "cell_id" => column!(StringArray, |_| Some(origin.cell_id)),
        "request_id" => column!(Int64Array, |row| row.ticket.request_id),
        "stream" => column!(Int32Array, |row| row.ticket.stream),
        "response_id" => column!(StringArray, |row| row.seen.response_id.as_ref()),
        "due_ns" => column!(Int64Array, |row| row.ticket.due_ns),
        "sent_ns" => column!(Int64Array, |row| row.ticket.sent_ns),
        "first_token_ns" => column!(Int64Array, |row| row.seen.chunk_ns.first().copied()),
        "end_ns" => column!(Int64Array, |row| row.end_ns),
        "chunk_ns" => lists::<Int64Type>(records, |row| &row.seen.chunk_ns),
        "chunk_tokens" => lists::<Int32Type>(records, |row| &row.seen.chunk_tokens),
        "prompt_tokens" => column!(Int32Array, |row| row.seen.prompt_tokens),
        "cached_tokens" => column!(Int32Array, |row| row.seen.cached_tokens),
        "output_tokens" => column!(Int64Array, |row| row.seen.output_tokens),
        "outcome" => column!(StringArray, |row| Some(outcome(row))),
        "finish_reason" => column!(StringArray, |row| row.seen.finish_reason.as_ref()),
        "error" => column!(StringArray, error),
        "repetition" => column!(Float32Array, |row| row.seen.repetition),
        "error_kind" => column!(StringArray, error_kind),
        "conversation" => column!(Int64Array, |row| row.ticket.conversation),
        "turn" => column!(Int32Array, |row| row.ticket.turn),
        "held_ns" => column!(Int64Array, |row| row.ticket.held_ns),
        "start_ns" => column!(Int64Array, |row| row.ticket.start_ns),
        "first_answer_ns" => column!(Int64Array, |row| row.seen.first_answer_ns),
        "counted_by" => column!(StringArray, |row| Some(counted_by(row))),
        "merged_chunks" => column!(Int32Array, |row| row.seen.merged_chunks),
        "unstamped_chunks" => column!(Int32Array, |row| row.seen.unstamped_chunks),
        "intended_prompt_tokens" => column!(Int32Array, |row| row.ticket.intent.prompt_tokens),
        "intended_cached_tokens" => column!(Int32Array, |row| row.ticket.intent.cached_tokens),
        "intended_output_tokens" => column!(Int32Array, |row| row.ticket.intent.output_tokens),
        "text_bytes" => column!(Int64Array, |row| row.seen.text_bytes),
        "max_tokens" => column!(Int64Array, |row| row.ticket.max_tokens),
        "reconnects" => column!(Int32Array, |row| row.ticket.reconnects),
        "hidden_tokens" => column!(Int32Array, |row| row.seen.hidden_tokens),
        "agent" => column!(Int32Array, |row| row.ticket.agent),
        "resent_tokens" => column!(Int32Array, |row| row.ticket.intent.resent_tokens),
        "model" => column!(StringArray, |row| row.model.as_deref()),
        "images" => column!(Int32Array, |row| row.ticket.intent.images),
        "inputs" => column!(Int32Array, |row| row.ticket.intent.inputs),
        "dimensions" => column!(Int32Array, |row| row.seen.dimensions),
        "target" => column!(StringArray, |row| origin.targets[row.ticket.target]),
        "machine" => column!(Int32Array, |_| origin.machine),
        // These three are filled in where chunk times are thinned.
        "chunk_counts" => new_null_array(lists::<Int32Type>(&[], |_| &[]).data_type(), records.len()),
        "gap_weight" => column!(Int32Array, |_| None::<i32>),
        "kept_gap_ns" => column!(Int64Array, |_| None::<i64>),
    };
    batch.expect("every column has a value for each record")
}

fn lists<T: ArrowPrimitiveType>(
    records: &[Record],
    values: fn(&Record) -> &[T::Native],
) -> ArrayRef {
    let total = records.iter().map(|record| values(record).len()).sum();
    let items = PrimitiveBuilder::<T>::with_capacity(total);
    let mut builder = ListBuilder::with_capacity(items, records.len());
    for record in records {
        builder.values().append_slice(values(record));
        builder.append(true);
    }
    Arc::new(builder.finish())
}

fn outcome(record: &Record) -> &'static str {
    match (&record.seen.failure, record.cancelled) {
        (Some(_), _) => "error",
        (None, true) => "cancelled",
        (None, false) => "completed",
    }
}

fn error(record: &Record) -> Option<&str> {
    Some(&record.seen.failure.as_ref()?.message)
}

fn error_kind(record: &Record) -> Option<String> {
    let kind = record.seen.failure.as_ref()?.kind;
    match (kind, record.seen.status) {
        (Kind::Status, Some(status)) => Some(format!("http_{status}")),
        _ => Some(kind.name().to_owned()),
    }
}

fn counted_by(record: &Record) -> &'static str {
    match record.seen.counted_by {
        CountedBy::Running => "running",
        CountedBy::Total => "total",
        CountedBy::Tokenizer => "tokenizer",
        CountedBy::Chunks => "chunks",
    }
}
