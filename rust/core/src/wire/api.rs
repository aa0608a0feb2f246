//! Which API a reply is in, and so which adapter reads its events.

use crate::failure::Failure;
use crate::wire::delta::{Delta, Event};
use crate::wire::messages::Messages;
use crate::wire::pattern::Pattern;
use crate::wire::responses::Responses;
use crate::wire::{openai, typed};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    /// OpenAI's chat and completions.
    #[default]
    Chunks,
    Responses,
    Messages,
    /// One JSON body with this many vectors, and no events.
    Embeddings {
        inputs: usize,
    },
}

/// An adapter, with what it remembers of one reply.
#[derive(Default)]
pub(crate) enum Adapter {
    #[default]
    Chunks,
    Responses(Responses),
    Messages(Messages),
}

impl Adapter {
    pub fn new(api: Api, max_tokens: i64) -> Self {
        match api {
            Api::Chunks | Api::Embeddings { .. } => Self::Chunks,
            Api::Responses => Self::Responses(Responses::new(max_tokens)),
            Api::Messages => Self::Messages(Messages::default()),
        }
    }

    /// With `pattern`, that of an event of text is put there.
    #[inline]
    pub fn read_event(
        &mut self,
        name: &[u8],
        data: &[u8],
        pattern: Option<&mut Option<Pattern>>,
        on_delta: impl FnOnce(&Delta) -> Result<(), Failure>,
    ) -> Result<Event, Failure> {
        match self {
            Self::Chunks => openai::read_event(name, data, pattern, on_delta),
            Self::Responses(own) => typed::read_event(own, name, data, pattern, on_delta),
            Self::Messages(own) => typed::read_event(own, name, data, pattern, on_delta),
        }
    }
}
