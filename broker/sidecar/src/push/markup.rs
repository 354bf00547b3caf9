//! The text of an error page in HTML or XML.

/// The start and the end of what a browser does not show.
const HIDDEN: [(&str, &str); 3] = [("<!--", "-->"), ("<script", "</script>"), ("<style", "</style>")];

/// Neither the type nor a `<` is enough: frameworks label any string `text/html`, even `<class 'KeyError'>`.
pub fn is_markup(text: &str, content_type: &str) -> bool {
    let text = text.trim_start();
    let declared = text.starts_with("<!") || text.starts_with("<?xml") || text.starts_with("<html");
    declared || (text.contains("</") && (text.starts_with('<') || content_type.contains("html")))
}

pub fn text_of(page: &str) -> String {
    // It has the same offsets as the page.
    let lower = page.to_ascii_lowercase();
    let (mut text, mut at) = (String::new(), 0);
    while let Some(length) = page[at..].find('<') {
        push_unescaped(&mut text, &page[at..at + length]);
        at += length;
        let tag = &lower[at..];
        if tag[1..].starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) {
            let end =
                HIDDEN.into_iter().find(|(start, _)| tag.starts_with(*start)).map_or(">", |(_, end)| end);
            at += tag.find(end).map_or(tag.len(), |length| length + end.len());
            text.push(' ');
        } else {
            at += 1;
            text.push('<');
        }
    }
    push_unescaped(&mut text, &page[at..]);
    text
}

fn push_unescaped(text: &mut String, escaped: &str) {
    let mut pieces = escaped.split('&');
    text.push_str(pieces.next().unwrap_or_default());
    for piece in pieces {
        let known = piece.split_once(';').and_then(|(name, rest)| Some((entity(name)?, rest)));
        let (character, rest) = known.unwrap_or(('&', piece));
        text.push(character);
        text.push_str(rest);
    }
}

fn entity(name: &str) -> Option<char> {
    match name {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        "nbsp" => Some(' '),
        _ => {
            let number = name.strip_prefix('#')?;
            let code = match number.strip_prefix(['x', 'X']) {
                Some(hex) => u32::from_str_radix(hex, 16),
                None => number.parse(),
            };
            char::from_u32(code.ok()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_browser_shows_is_left() {
        let page =
            "<!-- a > b --><SCRIPT>if (a<b && b>c) go()</SCRIPT><p>&#x27;é&#39; < 3 &amp; R&D</p><style>p {";
        assert_eq!(text_of(page).trim(), "'é' < 3 & R&D");
    }
}
