//! An event's data as the validator reads it: a flat list of tokens that borrow the event's bytes.
//!
//! A `serde_json::Value` would cost an allocation for each name and string. The library's `JsonText` has no
//! bound on its tokens, lets a repeated name hide a value, copies data into its errors, and takes quadratic
//! time on some arrays under `uniqueItems`.

mod canonical;
mod meter;
mod node;
mod parse;

use std::borrow::Cow;

pub use meter::Meter;
pub use node::{Metered, is_genuine};
use serde_json::Number;

pub struct Data<'a> {
    tokens: Vec<Token<'a>>,
    pub bytes: usize,
    /// Levels of objects and arrays.
    pub depth: usize,
    /// An upper bound on the bytes of a JSON Pointer into the data.
    pub longest_pointer: usize,
}

/// An array is followed by its items, and an object by a name and a value for each property.
/// `span` counts those tokens, at any depth, and the container's own.
enum Token<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    Array { len: u32, span: u32 },
    Object { len: u32, span: u32 },
}

impl Token<'_> {
    #[inline]
    fn span(&self) -> usize {
        match self {
            Self::Array { span, .. } | Self::Object { span, .. } => *span as usize,
            _ => 1,
        }
    }

    /// Empty unless this is a string.
    #[inline]
    fn text(&self) -> &str {
        match self {
            Self::String(text) => text.as_ref(),
            _ => "",
        }
    }
}

/// Yields the tokens of each value directly inside a container. An object's names count as values.
struct Children<'a>(&'a [Token<'a>]);

impl<'a> Children<'a> {
    /// Takes the tokens of exactly one value.
    #[inline]
    fn of(value: &'a [Token<'a>]) -> Self {
        Self(&value[1..])
    }

    #[inline]
    fn next_property(&mut self) -> Option<(&'a str, &'a [Token<'a>])> {
        let name = self.next()?;
        Some((name[0].text(), self.next()?))
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = &'a [Token<'a>];

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (value, rest) = self.0.split_at_checked(self.0.first()?.span())?;
        self.0 = rest;
        Some(value)
    }
}
