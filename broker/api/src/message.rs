//! A message, and what a topic makes of it.

use bytes::Bytes;

use crate::{
    Attributes, AttributesBuilder, Error, ErrorKind, Result, Value, excerpt, limits,
    proto::{admin::TopicConfig, v1},
};

/// A CloudEvent 1.0. Empty data and no data are the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    attributes: Bytes,
    data: Bytes,
}

impl Message {
    /// Makes a message. Fails if a publisher may not send these attributes, or if `id`, `source` or `type` is missing:
    /// [`AttributesBuilder::fill_in`] supplies those.
    pub fn new(attributes: AttributesBuilder, data: impl Into<Bytes>) -> Result<Self> {
        let message = Self::from_stored(attributes.into_encoded().into(), data.into());
        message.attributes().check()?;
        Ok(message)
    }

    /// A message that a broker has checked already.
    #[doc(hidden)]
    pub fn from_stored(attributes: Bytes, data: Bytes) -> Self {
        Self { attributes, data }
    }

    /// The encoded attributes, and the data.
    #[doc(hidden)]
    pub fn into_parts(self) -> (Bytes, Bytes) {
        (self.attributes, self.data)
    }

    pub fn attributes(&self) -> Attributes<'_> {
        Attributes::new(&self.attributes)
    }

    /// The `id` attribute.
    pub fn id(&self) -> &str {
        self.attributes().get("id").unwrap_or_default()
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The bytes of the encoded attributes and the data together.
    pub fn size(&self) -> usize {
        self.attributes.len() + self.data.len()
    }
}

/// Whose message it is: the tenant (empty for the unnamed one), and the ordering key if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    pub tenant: &'a str,
    pub key: Option<&'a str>,
}

impl<'a> Owner<'a> {
    /// From the texts of a message's tenant and key attributes.
    pub fn new(tenant: Option<&'a str>, key: Option<&'a str>) -> Self {
        Self { tenant: tenant.unwrap_or_default(), key: key.filter(|key| !key.is_empty()) }
    }
}

impl TopicConfig {
    pub fn owner<'a>(&self, attributes: Attributes<'a>) -> Owner<'a> {
        let [tenant, key] = attributes.get_each([&self.tenant_attribute, &self.key_attribute]);
        Owner::new(tenant, key)
    }

    /// The owner by which the message is routed. With deduplication, a message without a key is routed by its id, so
    /// that its duplicates reach the same partition.
    pub fn routed_as<'a>(&self, attributes: Attributes<'a>) -> Owner<'a> {
        let owner = self.owner(attributes);
        Owner {
            key: owner.key.or_else(|| attributes.get("id").filter(|_| self.deduplication_window_ms > 0)),
            ..owner
        }
    }

    /// Zero if deduplication is off.
    pub fn deduplication_window(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.deduplication_window_ms)
    }

    pub fn has_erasure(&self) -> bool {
        !self.subject_attribute.is_empty()
    }

    /// Whether a key stays in its partition for good.
    pub fn pins_keys(&self) -> bool {
        self.compaction || self.entity_streams
    }

    /// Checks a message against the topic's size limit, and for the attributes that the topic's features need.
    pub fn admit(&self, attributes: Attributes<'_>, data_bytes: usize) -> Result<()> {
        if data_bytes as u64 > self.max_message_bytes {
            return Err(ErrorKind::TooLarge.because(format!(
                "the data has {data_bytes} bytes, over the topic's maxMessageBytes of {}",
                self.max_message_bytes
            )));
        }
        if attributes.encoded().len() <= limits::KEY_BYTES && !self.pins_keys() && !self.has_erasure() {
            // No attribute is required, and none can be too long.
            return Ok(());
        }
        let owner = self.owner(attributes);
        let key = owner.key.unwrap_or_default();
        let subject = self.has_erasure().then(|| attributes.get(&self.subject_attribute).unwrap_or_default());
        if self.pins_keys() && key.is_empty() {
            let why = if self.compaction { "compaction" } else { "entityStreams" };
            return Err(Error::invalid(format!(
                "the topic has {why}, so a message needs a key (attribute {:?})",
                self.key_attribute
            )));
        }
        if subject == Some("") {
            return Err(Error::invalid(format!(
                "the topic has erasure, so a message must name its subject (attribute {:?})",
                self.subject_attribute
            )));
        }
        for (what, name, text) in [
            ("subject", &self.subject_attribute, subject.unwrap_or_default()),
            ("key", &self.key_attribute, key),
            ("tenant", &self.tenant_attribute, owner.tenant),
        ] {
            if text.len() > limits::KEY_BYTES {
                return Err(ErrorKind::TooLarge.because(format!(
                    "the {what} (attribute {name:?}) has {} bytes, over the limit of {}",
                    text.len(),
                    limits::KEY_BYTES
                )));
            }
        }
        Ok(())
    }
}

impl TryFrom<v1::Event> for Message {
    type Error = Error;

    fn try_from(event: v1::Event) -> Result<Self> {
        let mut attributes = AttributesBuilder::default();
        for (name, text) in [("id", &event.id), ("source", &event.source), ("type", &event.r#type)] {
            if !text.is_empty() {
                attributes.push(name, Value::String(text));
            }
        }
        for (name, text) in &event.attributes {
            match name.as_str() {
                "specversion" => check_specversion(text)?,
                _ => attributes.push(name, Value::String(text)),
            }
        }
        Self::new(attributes.fill_in(), event.data)
    }
}

impl From<Message> for v1::Event {
    fn from(message: Message) -> Self {
        let mut event = Self { data: message.data.clone(), ..Self::default() };
        for (name, value) in message.attributes().iter() {
            let text = value.text().to_owned();
            match name {
                "id" => event.id = text,
                "source" => event.source = text,
                "type" => event.r#type = text,
                _ => drop(event.attributes.insert(name.to_owned(), text)),
            }
        }
        event
    }
}

pub(crate) fn check_specversion(version: &str) -> Result<()> {
    match version {
        "1.0" => Ok(()),
        _ => Err(Error::invalid(format!("specversion must be \"1.0\", not {:?}", excerpt(version)))),
    }
}
