//! Bounding the lists of a JSON body before it is parsed.
//!
//! An entry of three bytes, such as `"",`, takes eight times as much once parsed, so the limit on a body's
//! bytes does not bound its memory. The count knows no route, and so holds for every list of every body.

use millrace_api::{Error, ErrorKind, Result, limits};

/// As deep as `serde_json` parses.
const DEPTH: usize = 128;

/// Fails at the first entry that is one too many. Whether the text is JSON is left to the parser.
pub fn check(json: &[u8]) -> Result<()> {
    if json.len() <= limits::REQUEST_MESSAGES {
        return Ok(());
    }
    // The entries so far of each list or object that is open, outermost first.
    let mut open: Vec<usize> = Vec::new();
    let mut bytes = json.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => skip_string(&mut bytes),
            b'[' | b'{' if open.len() == DEPTH => {
                return Err(Error::invalid(format!("the body nests deeper than {DEPTH} levels")));
            }
            b'[' | b'{' => open.push(1),
            b']' | b'}' => _ = open.pop(),
            b',' => match open.last_mut() {
                Some(entries) if *entries == limits::REQUEST_MESSAGES => return Err(too_many()),
                Some(entries) => *entries += 1,
                None => {}
            },
            _ => {}
        }
    }
    Ok(())
}

/// Takes the rest of a string, with its closing quote.
fn skip_string(bytes: &mut impl Iterator<Item = u8>) {
    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
        bytes.next();
    }
}

fn too_many() -> Error {
    ErrorKind::TooLarge.because(format!(
        "a list in the body is over the limit of {} entries: split the request",
        limits::REQUEST_MESSAGES
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(body: &serde_json::Value) -> Option<ErrorKind> {
        check(body.to_string().as_bytes()).err().map(|error| error.kind)
    }

    #[test]
    fn a_list_may_reach_the_limit_and_not_pass_it() {
        let body = |count: usize| json!({"delay": "1s", "receipts": vec!["\\"; count], "reason": "x"});
        assert_eq!(refusal(&body(limits::REQUEST_MESSAGES)), None);
        assert_eq!(refusal(&body(limits::REQUEST_MESSAGES + 1)), Some(ErrorKind::TooLarge));
    }

    #[test]
    fn punctuation_inside_a_string_is_not_counted() {
        assert_eq!(refusal(&json!({"reason": "\",[{".repeat(2 * limits::REQUEST_MESSAGES)})), None);
    }

    #[test]
    fn nesting_is_bounded() {
        assert_eq!(check(&vec![b'['; 1 << 20]).unwrap_err().kind, ErrorKind::Invalid);
    }
}
