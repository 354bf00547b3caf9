//! YAML and JSON documents as trees that know their lines.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Finding;

/// The field that holds a user's own JSON, in which null is a value like any other.
pub const JSON_SCHEMA: &str = "jsonSchema";

#[derive(Clone, Debug)]
pub struct Node {
    /// For a member of a mapping, the line of its key.
    pub line: u64,
    /// Whether it is a member of a mapping, and its key has no quotes.
    has_plain_key: bool,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Scalar(Value),
    Sequence(Vec<Node>),
    Mapping(Vec<(String, Node)>),
}

/// The documents that are not empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Finding> {
    let pieces = match split_json(text) {
        Ok(pieces) => pieces,
        Err(error) if is_at_comment(text, &error) => {
            return Err((error.line() as u64, "JSON has no comments: remove this one, or write YAML".into()));
        }
        Err(_) => vec![(0, text)],
    };
    let mut documents = Vec::new();
    for (lines_before, piece) in pieces {
        let finding = |error: serde_saphyr::Error| {
            let cause = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            let line = lines_before + error.location().map_or(1, |at| at.line());
            // YAML takes a no-break space for a letter, and stumbles only on a later line.
            let pasted = (1..=line).zip(text.lines()).filter(|(_, text)| text.contains('\u{a0}')).last();
            let hint =
                pasted.map(|(line, _)| format!(". Line {line} has a no-break space: type a plain one"));
            (
                line,
                format!(
                    "this is not valid YAML: {}{}",
                    millrace_api::excerpt(cause),
                    hint.unwrap_or_default()
                ),
            )
        };
        for document in serde_saphyr::from_multiple::<Spanned<Content>>(piece).map_err(finding)? {
            let mut node = Node::from(document);
            node.shift(lines_before);
            documents.push(node);
        }
    }
    documents.retain(|node| !node.is_null());
    Ok(documents)
}

/// JSON objects may follow each other with nothing between them. Gives each with the lines before it.
fn split_json(text: &str) -> serde_json::Result<Vec<(u64, &str)>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut pieces, mut start, mut lines) = (Vec::new(), 0, 0);
    while let Some(value) = values.next() {
        value?;
        let piece = &text[start..values.byte_offset()];
        pieces.push((lines, piece));
        (start, lines) = (values.byte_offset(), lines + piece.matches('\n').count() as u64);
    }
    Ok(pieces)
}

/// Whether reading `text` as JSON has stopped at a comment, such as JavaScript has.
fn is_at_comment(text: &str, error: &serde_json::Error) -> bool {
    // Both count from 1, and the column in bytes.
    let line = text.lines().nth(error.line().saturating_sub(1));
    let parts = line.and_then(|line| line.split_at_checked(error.column().saturating_sub(1)));
    // In place of a value, it may be YAML's text without quotes.
    parts.is_some_and(|(before, rest)| {
        !before.trim_end().ends_with(':') && (rest.starts_with("//") || rest.starts_with("/*"))
    })
}

impl Node {
    /// A member of a mapping, unless it is null, or an item of a sequence.
    pub fn get(&self, step: &str) -> Option<&Node> {
        match &self.content {
            Content::Mapping(members) => {
                members.iter().find(|(key, node)| key == step && !node.is_null()).map(|(_, node)| node)
            }
            Content::Sequence(items) => items.get(step.parse::<usize>().ok()?),
            Content::Scalar(_) => None,
        }
    }

    /// The line of as much of `path` as there is.
    pub fn line_of<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> u64 {
        let mut node = self;
        for step in path {
            match &node.content {
                Content::Mapping(members)
                    if let Some((_, member)) = members.iter().find(|(key, _)| key == step) =>
                {
                    node = member
                }
                _ => match node.get(step) {
                    Some(item) => node = item,
                    None => break,
                },
            }
        }
        node.line
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Node]> {
        match &self.content {
            Content::Sequence(items) => Some(items),
            _ => None,
        }
    }

    /// As the API server would see it: a member that is null is not there, except inside a [`JSON_SCHEMA`].
    pub fn to_json(&self) -> Value {
        self.convert(false)
    }

    /// The line and text of each key, at any depth, that kubectl would read as another.
    pub fn keys_needing_quotes(&self) -> Vec<(u64, &str)> {
        let mut found = Vec::new();
        match &self.content {
            Content::Scalar(_) => {}
            Content::Sequence(items) => found.extend(items.iter().flat_map(Self::keys_needing_quotes)),
            Content::Mapping(members) => {
                for (key, member) in members {
                    if member.has_plain_key && kubectl_changes(key) {
                        found.push((member.line, key.as_str()));
                    }
                    found.extend(member.keys_needing_quotes());
                }
            }
        }
        found
    }

    /// Whether the mapping names this member, and gives it no value.
    pub fn has_null(&self, name: &str) -> bool {
        matches!(&self.content, Content::Mapping(members) if members.iter().any(|(key, node)| key == name && node.is_null()))
    }

    fn convert(&self, keeps_nulls: bool) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::Sequence(items) => items.iter().map(|item| item.convert(keeps_nulls)).collect(),
            Content::Mapping(members) => members
                .iter()
                .filter(|(_, node)| keeps_nulls || !node.is_null())
                .map(|(key, node)| (key.clone(), node.convert(keeps_nulls || key == JSON_SCHEMA)))
                .collect(),
        }
    }

    fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    fn shift(&mut self, lines: u64) {
        self.line += lines;
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::Sequence(items) => items.iter_mut().for_each(|item| item.shift(lines)),
            Content::Mapping(members) => members.iter_mut().for_each(|(_, member)| member.shift(lines)),
        }
    }
}

/// kubectl reads an unquoted key as a boolean or a number of YAML 1.1 if it can, and writes that out again.
fn kubectl_changes(key: &str) -> bool {
    const BOOLEANS: [&str; 20] = [
        "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "True", "TRUE", "n", "N", "no", "No", "NO", "off",
        "Off", "OFF", "False", "FALSE",
    ];
    let rewritten = match key.parse::<i64>() {
        Ok(integer) => Some(integer.to_string()),
        Err(_) => key.parse::<f64>().ok().filter(|float| float.is_finite()).map(|float| float.to_string()),
    };
    BOOLEANS.contains(&key) || rewritten.is_some_and(|rewritten| rewritten != key)
}

impl From<Spanned<Content>> for Node {
    fn from(spanned: Spanned<Content>) -> Self {
        Self { line: spanned.referenced.line(), has_plain_key: false, content: spanned.value }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    /// To Kubernetes, `1e9` and `3.0` are integers.
    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Scalar(if (value as i64) as f64 == value { (value as i64).into() } else { value.into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element::<Spanned<Content>>()? {
            items.push(item.into());
        }
        Ok(Content::Sequence(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Content, A::Error> {
        let mut members = Vec::new();
        while let Some((key, content)) = mapping.next_entry::<Spanned<String>, Content>()? {
            let has_plain_key = key.defined.span().len() == key.value.chars().count() as u64;
            members.push((key.value, Node { line: key.referenced.line(), has_plain_key, content }));
        }
        Ok(Content::Mapping(members))
    }
}
