use proptest::prelude::*;

use super::{layout::Call, *};

/// Writes a request by its layout. Its fixed fields are bytes that would be huge as a length.
struct Writer {
    bytes: Vec<u8>,
    version: i16,
    is_flexible: bool,
    random: fastrand::Rng,
}

impl Writer {
    fn request(call: &Call, version: i16, seed: u64) -> Vec<u8> {
        let bytes = [(call.key as i16).to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]].concat();
        let is_flexible = call.key.request_header_version(version) == 2;
        let mut writer = Self { bytes, version, is_flexible, random: fastrand::Rng::with_seed(seed) };
        writer.structure(&[]);
        writer.structure(call.layout);
        writer.bytes
    }

    fn structure(&mut self, fields: &[Field]) {
        fields.iter().for_each(|field| self.field(field));
        self.bytes.extend(self.is_flexible.then_some(0));
    }

    fn field(&mut self, field: &Field) {
        match *field {
            Field::Fixed(size) => self.bytes.put_bytes(0x7f, size),
            Field::Text => (0..self.length(2)).for_each(|_| self.bytes.push(b'a')),
            Field::Blob => (0..self.length(4)).for_each(|_| self.bytes.push(0xff)),
            Field::List(fields) => (0..self.length(4)).for_each(|_| self.structure(fields)),
            Field::Plain(field) => (0..self.length(4)).for_each(|_| self.field(field)),
            Field::From(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::From(..) | Field::Until(..) => {}
        }
    }

    fn length(&mut self, size: usize) -> u8 {
        let length = self.random.u8(..4);
        self.bytes
            .put_uint((length + u8::from(self.is_flexible)).into(), if self.is_flexible { 1 } else { size });
        length
    }
}

fn versions() -> impl Iterator<Item = (&'static Call, i16)> {
    CALLS.iter().flat_map(|call| call.versions.clone().map(move |version| (call, version)))
}

#[test]
fn the_library_reads_every_version_of_every_call_as_its_layout_says() {
    for ((call, version), seed) in versions().flat_map(|served| (0..20).map(move |seed| (served, seed))) {
        let unread =
            Frame::parse(Writer::request(call, version, seed).into()).and_then(|frame| frame.unread_bytes());
        assert_eq!(unread, Ok(0), "{:?} {version}", call.key);
    }
}

#[test]
fn a_list_that_claims_more_than_it_has_is_never_decoded() {
    let metadata = |count: i32| [&[0, 3, 0, 1, 0, 0, 0, 0, 0, 0][..], &count.to_be_bytes(), &[0, 0]].concat();
    assert!(Frame::parse(metadata(1).into()).is_ok());
    assert!(Frame::parse(metadata(2).into()).is_err());
    assert!(Frame::parse(metadata(i32::MAX).into()).is_err());
}

proptest! {
    #[test]
    fn a_damaged_request_is_decoded_or_refused(seed: u64, damage: [(prop::sample::Index, u8); 2]) {
        for (call, version) in versions() {
            let mut request = Writer::request(call, version, seed);
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut request[4..]) = *byte);
            if let Err(error) = crate::decode(&request) {
                prop_assert_ne!(error.kind, ErrorKind::Internal);
            }
        }
    }
}
