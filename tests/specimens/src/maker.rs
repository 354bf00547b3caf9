//! A deserializer that makes its input up.

use std::{collections::BTreeSet, fmt::Display};

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    VariantAccess, Visitor, value::Error,
};

/// An enum's name, and those of its variants.
type Enum = (&'static str, &'static [&'static str]);

/// Makes one specimen. Options are set, and collections have one element.
#[derive(Default)]
pub struct Maker {
    /// For each enum in the order in which it is met: the variant to take, and the enum.
    choices: Vec<(usize, Enum)>,
    /// The enums whose variants have all been taken. `None` if every combination of variants is wanted.
    covered: Option<BTreeSet<Enum>>,
    enums_met: usize,
    values_made: u8,
    /// The struct field whose value comes next.
    field: Option<&'static str>,
    words: Vec<String>,
}

impl Maker {
    /// A maker whose successors go through each enum's variants once, and from then on take its first.
    pub fn sparing() -> Self {
        Self { covered: Some(BTreeSet::new()), ..Self::default() }
    }

    /// The variants that were taken, and the innermost fields with their ordinals.
    pub fn description(&self) -> String {
        self.words.join(" ")
    }

    /// The maker of the next combination of variants.
    pub fn successor(mut self) -> Option<Self> {
        loop {
            let (taken, met) = self.choices.pop()?;
            let is_covered = self.covered.as_ref().is_some_and(|covered| covered.contains(&met));
            if !is_covered && taken + 1 < met.1.len() {
                self.choices.push((taken + 1, met));
                return Some(Self { choices: self.choices, covered: self.covered, ..Self::default() });
            }
            if let Some(covered) = &mut self.covered {
                covered.insert(met);
            }
        }
    }

    fn next_ordinal(&mut self, prefix: &str) -> u8 {
        self.values_made += 1;
        self.note(format!("{prefix}{}", self.values_made));
        self.values_made
    }

    fn note(&mut self, value: impl Display) {
        let field = self.field.take().map(|name| format!("{name}=")).unwrap_or_default();
        self.words.push(format!("{field}{value}"));
    }

    fn elements(&mut self, left: usize, names: &'static [&'static str]) -> Elements<'_> {
        Elements { maker: self, left, names }
    }
}

type Made<V> = Result<V, Error>;

// Each width of number has a magnitude of its own, so that a change of width changes the bytes.
impl<'de> Deserializer<'de> for &mut Maker {
    type Error = Error;

    serde::forward_to_deserialize_any! { i8 i16 i64 i128 u16 u128 f32 f64 char identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        panic!("the specimens do not know how to make {}", &visitor as &dyn serde::de::Expected)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_bool(self.next_ordinal("b") % 2 == 1)
    }

    /// These are protobuf enums, which have only small values.
    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.next_ordinal("e");
        visitor.visit_i32(1)
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_u8(self.next_ordinal(""))
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_u32((1 << 14) + u32::from(self.next_ordinal("")))
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_u64((1 << 35) + u64::from(self.next_ordinal("")))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_string(format!("s{}", self.next_ordinal("s")))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.deserialize_str(visitor)
    }

    /// As protobuf, these bytes are a field that no message has, so they pass for any message. The last
    /// byte is a whole varint only below 128.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_byte_buf(vec![0xf8, 0x7f, self.next_ordinal("x") & 0x7f])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Made<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Made<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_seq(self.elements(1, &[]))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Made<V::Value> {
        visitor.visit_seq(self.elements(length, &[]))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, length: usize, visitor: V) -> Made<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_map(self.elements(1, &[]))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Made<V::Value> {
        visitor.visit_seq(self.elements(fields.len(), fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Made<V::Value> {
        if self.enums_met == self.choices.len() {
            self.choices.push((0, (name, variants)));
        }
        let (taken, _) = self.choices[self.enums_met];
        self.enums_met += 1;
        self.field = None;
        self.note(variants[taken]);
        visitor.visit_enum(Variant(self, taken))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Elements<'a> {
    maker: &'a mut Maker,
    left: usize,
    /// Empty unless they are a struct's fields.
    names: &'static [&'static str],
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Made<Option<T::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        let Some(name) = self.names.split_off_first() else {
            return seed.deserialize(&mut *self.maker).map(Some);
        };
        self.maker.field = Some(name);
        let value = seed.deserialize(&mut *self.maker);
        // A field that took no input must not lend its name to the next value.
        self.maker.field = None;
        value.map(Some)
    }
}

impl<'de> MapAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Made<Option<K::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Made<V::Value> {
        seed.deserialize(&mut *self.maker)
    }
}

struct Variant<'a>(&'a mut Maker, usize);

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Made<(V::Value, Self)> {
        let index = u32::try_from(self.1).map_err(Error::custom)?;
        Ok((seed.deserialize(IntoDeserializer::<Error>::into_deserializer(index))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Made<()> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Made<T::Value> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Made<V::Value> {
        self.0.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Made<V::Value> {
        self.0.deserialize_struct("", fields, visitor)
    }
}
