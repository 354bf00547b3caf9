//! A handler's failure as one line of plain text, from which its cause can be found.
//!
//! The line starts with `HTTP` and the status. All that comes from the handler follows the first `": "`,
//! where logs and spans cut it off, because it may quote the message.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use flate2::read::{GzDecoder, ZlibDecoder};
use http::Response;
use hyper::ext::ReasonPhrase;
use millrace_api::limits::REASON_BYTES;

use super::{connections::BODY_BYTES, markup};

const TEXT_CHARACTERS: usize = 200;
const HEADER_BYTES: usize = 100;
/// Half of a reason, which leaves the other half to the body.
const NOTES_BYTES: usize = REASON_BYTES / 2;
/// The status, and the punctuation between the parts.
const FRAME_BYTES: usize = 16;
/// Where RFC 9457 and common frameworks put the cause in a JSON error.
const JSON_CAUSES: [&str; 5] = ["title", "error", "message", "detail", "errors"];

/// `path` is the one that the request went to.
pub fn reason(answer: &Response<Vec<u8>>, path: &str) -> String {
    let status = answer.status().as_u16();
    let notes = cut(&notes(answer, path).join("; "), NOTES_BYTES, NOTES_BYTES);
    let text = Some(line(&body_text(answer))).filter(|text| !text.is_empty()).or_else(|| own_phrase(answer));
    let text = text.map(|text| cut(&text, TEXT_CHARACTERS, REASON_BYTES - FRAME_BYTES - notes.len()));
    match text {
        None if notes.is_empty() => format!("HTTP {status}"),
        None => format!("HTTP {status}: {notes}"),
        Some(text) if notes.is_empty() => format!("HTTP {status}: {text}"),
        Some(text) => format!("HTTP {status}: {text} ({notes})"),
    }
}

/// The reason for a failure that a 207 names, or for a 207 that is not valid.
pub fn reported(text: &str) -> String {
    let text = line(&text[..text.floor_char_boundary(BODY_BYTES)]);
    let text = if text.is_empty() { "the handler gave no reason" } else { text.as_str() };
    format!("HTTP 207: {}", cut(text, TEXT_CHARACTERS, REASON_BYTES - FRAME_BYTES))
}

/// The part of a reason that logs and spans may have.
pub fn without_answer(reason: &str) -> &str {
    reason
        .split_once(": ")
        .filter(|(status, _)| status.starts_with("HTTP "))
        .map_or(reason, |(status, _)| status)
}

/// What the request and the answer's headers say about the status.
fn notes(answer: &Response<Vec<u8>>, path: &str) -> Vec<String> {
    let request = format!("POST {}", cut(path, HEADER_BYTES, HEADER_BYTES));
    let (note, name) = match answer.status().as_u16() {
        300..=303 | 307 | 308 => {
            (Some(format!("redirects are not followed, so check handler.path; {request}")), "Location")
        }
        401 => (None, "WWW-Authenticate"),
        404 | 405 | 501 => (Some(request), "Allow"),
        415 => (Some("check handler.format and the message's datacontenttype".to_owned()), "Accept"),
        426 => (Some("the sidecar speaks plain HTTP/1.1".to_owned()), "Upgrade"),
        // One that postponed the message would have left no reason.
        _ => (None, "Retry-After"),
    };
    let value = Some(header(answer, name)).filter(|value| !value.is_empty());
    let shown = value.map(|value| format!("{name}: {}", cut(&value, HEADER_BYTES, HEADER_BYTES)));
    note.into_iter().chain(shown).collect()
}

/// The words after the status, unless they are the standard ones.
fn own_phrase(answer: &Response<Vec<u8>>) -> Option<String> {
    let phrase = line(&String::from_utf8_lossy(answer.extensions().get::<ReasonPhrase>()?.as_bytes()));
    let standard = answer.status().canonical_reason().unwrap_or_default();
    (!phrase.is_empty() && !phrase.eq_ignore_ascii_case(standard)).then_some(phrase)
}

fn body_text(answer: &Response<Vec<u8>>) -> String {
    let content_type = header(answer, "content-type").to_ascii_lowercase();
    let body = answer.body().as_slice();
    let bytes = match header(answer, "content-encoding").to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => decompress(GzDecoder::new(body)),
        "deflate" => decompress(ZlibDecoder::new(body)),
        coding @ ("br" | "zstd" | "compress") => return format!("a body compressed with {coding}"),
        _ => body.to_vec(),
    };
    let text = decode(&bytes, &content_type);
    if markup::is_markup(&text, &content_type) {
        markup::text_of(&text)
    } else if text.chars().count() <= TEXT_CHARACTERS {
        text
    } else {
        cause_in(&text).unwrap_or(text)
    }
}

fn decompress(decoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Only the start of the body is at hand, so an early end is usual. What came before it is kept.
    let _ = decoder.take(BODY_BYTES as u64).read_to_end(&mut bytes);
    bytes
}

/// A byte order mark overrides the declared charset.
fn decode(bytes: &[u8], content_type: &str) -> String {
    let label = content_type
        .split_once("charset=")
        .and_then(|(_, rest)| rest.trim_start_matches('"').split(['"', ';']).next());
    let declared =
        label.map(|label| Encoding::for_label_no_replacement(label.as_bytes()).unwrap_or(WINDOWS_1252));
    // Some servers declare Latin-1 whatever they send.
    let encoding = declared.filter(|declared| *declared != WINDOWS_1252 || str::from_utf8(bytes).is_err());
    encoding.unwrap_or(UTF_8).decode(bytes).0.into_owned()
}

/// The part that names the cause, in those long texts that do not start with it.
fn cause_in(text: &str) -> Option<String> {
    if let Some((before, traceback)) = text.split_once("Traceback (most recent call last):") {
        let last_frame = traceback.rsplit_once("\n  File ").map_or(traceback, |(_, rest)| rest);
        let exception = last_frame.lines().skip(1).skip_while(|line| line.starts_with(' '));
        let exception = exception.collect::<Vec<_>>().join(" ");
        return (!exception.is_empty()).then(|| format!("{before} {exception}"));
    }
    let json: serde_json::Value = serde_json::from_str(text).ok()?;
    let causes = JSON_CAUSES.into_iter().filter_map(|name| json.get(name)).filter(|cause| !cause.is_null());
    let causes: Vec<_> =
        causes.map(|cause| cause.as_str().map_or_else(|| cause.to_string(), str::to_owned)).collect();
    (!causes.is_empty()).then(|| causes.join(": "))
}

/// Empty if it is missing.
fn header(answer: &Response<Vec<u8>>, name: &str) -> String {
    answer
        .headers()
        .get(name)
        .map(|value| line(&String::from_utf8_lossy(value.as_bytes())))
        .unwrap_or_default()
}

fn line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || c == char::REPLACEMENT_CHARACTER);
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// At most `characters` of the text, in at most `bytes` with the ellipsis that marks a cut.
fn cut(text: &str, characters: usize, bytes: usize) -> String {
    let mut ends = text.char_indices().enumerate();
    let end =
        ends.find(|(count, (at, c))| *count == characters || at + c.len_utf8() + '…'.len_utf8() > bytes);
    end.map_or_else(|| text.to_owned(), |(_, (at, _))| format!("{}…", &text[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason_of(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> String {
        let mut answer = Response::builder().status(status);
        for (name, value) in headers {
            answer = answer.header(*name, *value);
        }
        reason(&answer.body(body.into()).unwrap(), "/events")
    }

    #[test]
    fn a_page_of_html_gives_a_short_clean_reason() {
        let page = format!(
            "<!DOCTYPE html><style>p {{ color: red }}</style><h1>Oops</h1>\n{}",
            "<p>trace</p>".repeat(1000)
        );
        let reason = reason_of(500, &[], page);
        assert!(reason.starts_with("HTTP 500: Oops trace trace") && reason.len() < 220, "{reason}");
    }

    #[test]
    fn the_notes_survive_a_long_body() {
        let reason = reason_of(308, &[("location", "/events/")], "語".repeat(1000));
        assert!(
            reason.ends_with("POST /events; Location: /events/)") && reason.len() <= REASON_BYTES,
            "{reason}"
        );
    }

    #[test]
    fn the_charset_is_respected() {
        let latin = [("content-type", "text/plain; charset=ISO-8859-1")];
        assert_eq!(reason_of(500, &latin, b"Z\xfcrich".to_vec()), "HTTP 500: Zürich");
        assert_eq!(reason_of(500, &latin, "Zürich"), "HTTP 500: Zürich");
        let japanese = [("content-type", "text/plain; charset=\"Shift_JIS\"")];
        assert_eq!(reason_of(500, &japanese, b"\x93\xfa\x96\x7b".to_vec()), "HTTP 500: 日本");
        assert_eq!(reason_of(500, &[], b"\xff\xfeZ\0\xfc\0".to_vec()), "HTTP 500: Zü");
    }
}
