//! Shows tokens to the validator, and charges the meter for each look at them.

use std::{borrow::Cow, iter, ops::ControlFlow};

use jsonschema::{
    JsonType, ValidationError,
    json::{self, NodeIdentity, cmp},
};
use serde_json::{Number, Value};

use super::{Children, Data, Meter, Token, canonical};

const BYTES_PER_STEP: usize = 16;
/// The library asks for a value's identity to remember a result for it, so this bounds that memory.
const IDENTITY_STEPS: usize = 32;

/// The representation of JSON for which validators are built.
pub struct Metered;

/// One value. It also serves as the view of an object or an array.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tokens: &'a [Token<'a>],
    meter: &'a Meter,
}

pub struct Items<'a> {
    children: Children<'a>,
    meter: &'a Meter,
}

pub struct Properties<'a>(Items<'a>);

impl Data<'_> {
    pub fn root<'a>(&'a self, meter: &'a Meter) -> Node<'a> {
        Node { tokens: &self.tokens, meter }
    }
}

/// Whether an error was built before the meter stopped, and so is about the real data.
pub fn is_genuine(error: &ValidationError<'_>) -> bool {
    error.instance().as_bool() == Some(true)
}

impl<'a> Node<'a> {
    #[inline]
    fn look(&self) -> &'a Token<'a> {
        self.meter.spend(1);
        &self.tokens[0]
    }

    #[inline]
    fn items(&self) -> Items<'a> {
        Items { children: Children::of(self.tokens), meter: self.meter }
    }

    #[inline]
    fn count(&self) -> usize {
        match self.tokens[0] {
            Token::Array { len, .. } | Token::Object { len, .. } => len as usize,
            _ => 0,
        }
    }
}

impl json::Json for Metered {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // A lookup walks the object, so one pass over its properties always beats several lookups.
    const KEYS_PER_LOOKUP: usize = 1 << 16;
    const MEMBERS_PER_PROPERTY: usize = 1 << 16;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(_: &mut (), string: &str, visit: impl FnOnce(Node<'_>) -> T) -> T {
        let (tokens, meter) = ([Token::String(Cow::Borrowed(string))], Meter::new(string.len()));
        visit(Node { tokens: &tokens, meter: &meter })
    }
}

impl<'a> json::Node<'a, Metered> for Node<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Number;

    fn as_object(&self) -> Option<Self> {
        matches!(self.look(), Token::Object { .. }).then_some(*self)
    }

    fn as_array(&self) -> Option<Self> {
        matches!(self.look(), Token::Array { .. }).then_some(*self)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let Token::String(text) = self.look() else { return None };
        let text: &'a str = text;
        Some(Cow::Borrowed(if self.meter.spend(text.len() / BYTES_PER_STEP) { text } else { "" }))
    }

    fn as_number(&self) -> Option<Number> {
        if let Token::Number(number) = self.look() { Some(number.clone()) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Token::Bool(value) = self.look() { Some(*value) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self.look(), Token::Null)
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            Token::Null => JsonType::Null,
            Token::Bool(_) => JsonType::Boolean,
            Token::Number(_) => JsonType::Number,
            Token::String(_) => JsonType::String,
            Token::Array { .. } => JsonType::Array,
            Token::Object { .. } => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match (self.look(), expected) {
            (Token::Null, Value::Null) => true,
            (Token::Bool(value), Value::Bool(expected)) => value == expected,
            (Token::Number(number), Value::Number(expected)) => cmp::equal_numbers(number, expected),
            (Token::String(text), Value::String(expected)) => **text == **expected,
            (Token::Array { .. }, Value::Array(expected)) => {
                self.count() == expected.len()
                    && self.items().zip(expected).all(|(item, expected)| item.equals_value(expected))
            }
            (Token::Object { .. }, Value::Object(expected)) => {
                self.count() == expected.len()
                    && Properties(self.items())
                        .all(|(name, value)| expected.get(name).is_some_and(|one| value.equals_value(one)))
            }
            _ => false,
        }
    }

    /// With `equals_value` and `is_unique` given here, the library calls this only to put the value in an
    /// error. It gets the mark for [`is_genuine`] instead, so that no error can copy or quote the data.
    fn to_value(&self) -> Cow<'a, Value> {
        let is_running = !self.meter.has_stopped();
        if is_running {
            // An error may list every name of an object, so a large one counts once more for each KiB.
            let mut children = Children::of(self.tokens);
            let names = iter::from_fn(|| children.next_property()).map(|(name, _)| name.len() + 32);
            let is_object = matches!(self.tokens[0], Token::Object { .. });
            self.meter.spend_errors(if is_object { 1 + names.sum::<usize>() / 1024 } else { 1 });
        }
        Cow::Owned(Value::Bool(is_running))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.meter.spend(IDENTITY_STEPS);
        Some(NodeIdentity::new(self.tokens.as_ptr().addr()))
    }
}

impl<'a> json::Object<'a, Metered> for Node<'a> {
    type Node = Self;
    type MemberName = &'a str;
    type MembersIter = Properties<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    fn get(&self, key: &String) -> Option<Self> {
        Properties(self.items()).find(|(name, _)| *name == key.as_str()).map(|(_, value)| value)
    }

    fn members(&self) -> Properties<'a> {
        Properties(self.items())
    }

    /// Gives the names' own tokens, so that `propertyNames` is charged to the same meter.
    fn try_for_each_name_node<B>(
        &self,
        _: &mut (),
        visit: impl FnMut(Node<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.items().step_by(2).try_for_each(visit)
    }
}

impl<'a> json::Array<'a, Metered> for Node<'a> {
    type Node = Self;
    type ElementsIter = Items<'a>;

    fn len(&self) -> usize {
        self.count()
    }

    fn elements(&self) -> Items<'a> {
        self.items()
    }

    fn is_unique(&self) -> bool {
        self.count() < 2 || self.meter.has_stopped() || canonical::has_unique_items(self.tokens, self.meter)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let tokens = self.children.next()?;
        self.meter.spend(1).then_some(Node { tokens, meter: self.meter })
    }
}

impl<'a> Iterator for Properties<'a> {
    type Item = (&'a str, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (name, tokens) = self.0.children.next_property()?;
        let meter = self.0.meter;
        meter.spend(1 + name.len() / BYTES_PER_STEP).then_some((name, Node { tokens, meter }))
    }
}
