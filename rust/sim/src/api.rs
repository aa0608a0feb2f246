//! The APIs that the simulator serves.

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
}

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        Some(match path.strip_prefix("/v1/")? {
            "chat/completions" => Self::Chat,
            "completions" => Self::Completions,
            "responses" => Self::Responses,
            "messages" => Self::Messages,
            "embeddings" => Self::Embeddings,
            _ => return None,
        })
    }

    pub fn id_prefix(self) -> &'static str {
        match self {
            Self::Chat => "chatcmpl",
            Self::Completions => "cmpl",
            Self::Responses => "resp",
            Self::Messages => "msg",
            Self::Embeddings => "embd",
        }
    }

    /// Whether its events have names and types, and not the form of a chat's chunks.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Responses | Self::Messages)
    }
}
