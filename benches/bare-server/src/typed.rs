//! The events of a reply in the Responses and Messages APIs, with the fields and sizes of vLLM's.

use crate::chunked::chunk;
use crate::request::Completion;

/// What vLLM repeats of a request in a response's first two events and its last.
const ECHO: &str = concat!(
    r#""created_at":1700000000,"instructions":null,"metadata":null,"model":"minimal","#,
    r#""object":"response","parallel_tool_calls":true,"temperature":1.0,"tool_choice":"none","#,
    r#""tools":[],"top_p":1.0,"background":false,"max_tool_calls":null,"#,
    r#""previous_response_id":null,"prompt":null,"reasoning":null,"service_tier":"auto","#,
    r#""text":null,"top_logprobs":null,"truncation":"disabled","user":null,"#,
    r#""presence_penalty":0.0,"frequency_penalty":0.0,"kv_transfer_params":null,"#,
    r#""ec_transfer_params":null,"input_messages":null,"output_messages":null"#,
);

fn event(out: &mut Vec<u8>, kind: &str, fields: &str) {
    let data = format!(r#"{{{fields}"type":"{kind}"}}"#);
    chunk(out, &["event: ", kind, "\ndata: ", &data, "\n\n"]);
}

fn item(id: &str, text: &str) -> String {
    let part = format!(r#"{{"annotations":[],"text":"{text}","type":"output_text"}}"#);
    format!(r#"{{"id":"{id}","content":[{part}],"role":"assistant","type":"message"}}"#)
}

pub fn open_response(out: &mut Vec<u8>, id: &str) {
    let response = format!(r#""response":{{"id":"{id}",{ECHO},"status":"in_progress"}},"#);
    event(out, "response.created", &response);
    event(out, "response.in_progress", &response);
    let item = format!(r#""item":{},"#, item(id, ""));
    event(out, "response.output_item.added", &item);
    let part = r#""part":{"annotations":[],"text":"","type":"output_text"},"#;
    event(out, "response.content_part.added", part);
}

pub fn response_token(out: &mut Vec<u8>, id: &str, number: u64) {
    let mut digits = itoa::Buffer::new();
    let parts = [
        "event: response.output_text.delta\n",
        r#"data: {"content_index":0,"delta":" the","item_id":""#,
        id,
        r#"","logprobs":[],"output_index":0,"sequence_number":"#,
        digits.format(number),
        ",\"type\":\"response.output_text.delta\"}\n\n",
    ];
    chunk(out, &parts);
}

pub fn close_response(out: &mut Vec<u8>, id: &str, asked: &Completion) {
    let text = " the".repeat(asked.reply_tokens as usize);
    let item = item(id, &text);
    event(
        out,
        "response.output_text.done",
        &format!(r#""text":"{text}","#),
    );
    let part = format!(r#""part":{{"text":"{text}"}},"#);
    event(out, "response.content_part.done", &part);
    event(
        out,
        "response.output_item.done",
        &format!(r#""item":{item},"#),
    );
    let (input, output) = (asked.prompt_tokens, asked.reply_tokens);
    let usage = format!(r#""usage":{{"input_tokens":{input},"output_tokens":{output}}}"#);
    let ending = r#""status":"incomplete","incomplete_details":{"reason":"max_output_tokens"}"#;
    let fields = format!(r#""id":"{id}",{ECHO},"output":[{item}],{ending},{usage}"#);
    event(
        out,
        "response.completed",
        &format!(r#""response":{{{fields}}},"#),
    );
}

pub fn open_message(out: &mut Vec<u8>, id: &str, asked: &Completion) {
    let usage = format!(
        r#"{{"input_tokens":{},"output_tokens":0}}"#,
        asked.prompt_tokens
    );
    let message = format!(r#""message":{{"id":"{id}","content":[],"usage":{usage}}},"#);
    event(out, "message_start", &message);
    let block = r#""content_block":{"type":"text","text":""},"index":0,"#;
    event(out, "content_block_start", block);
}

pub fn message_token(out: &mut Vec<u8>) {
    let parts = [
        "event: content_block_delta\n",
        r#"data: {"type":"content_block_delta","delta":{"type":"text_delta","text":" the"},"#,
        "\"index\":0}\n\n",
    ];
    chunk(out, &parts);
}

pub fn close_message(out: &mut Vec<u8>, asked: &Completion) {
    event(out, "content_block_stop", r#""index":0,"#);
    let (input, output) = (asked.prompt_tokens, asked.reply_tokens);
    let usage = format!(r#""usage":{{"input_tokens":{input},"output_tokens":{output}}}"#);
    let fields = format!(r#""delta":{{"stop_reason":"max_tokens"}},{usage},"#);
    event(out, "message_delta", &fields);
    event(out, "message_stop", "");
}
