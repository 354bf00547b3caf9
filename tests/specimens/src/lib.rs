//! Freezes the encoding of a type.
//!
//! A *specimen* is a value in which every field is set, each to something else. A type has one for each
//! combination of its variants, or with [`lines_in`] for each variant. They are made through `Deserialize`, so no
//! variant or field can be left out.

mod maker;

use std::{fmt::Write, fs, path::Path};

use maker::Maker;
use millrace_api::Format;
use millrace_format::codec;
use serde::{Serialize, de::DeserializeOwned};

/// Each of the type's specimens, with its variants and fields in words. Variants that refuse to be
/// deserialized, as those of a later format do, are passed over.
pub fn specimens<T: DeserializeOwned>() -> Vec<(T, String)> {
    made_by(Maker::default())
}

fn made_by<T: DeserializeOwned>(first: Maker) -> Vec<(T, String)> {
    let (mut all, mut next) = (Vec::new(), Some(first));
    while let Some(mut maker) = next {
        all.extend(T::deserialize(&mut maker).ok().map(|value| (value, maker.description())));
        next = maker.successor();
    }
    all
}

/// One line for each specimen: `name`, its bytes and its description.
pub fn lines<T: DeserializeOwned, B: AsRef<[u8]>>(name: &str, encode: impl Fn(&T) -> B) -> String {
    describe(name, &specimens::<T>(), encode)
}

/// Like [`lines`], with the fields and variants of `format`, and encoded in it. Each variant occurs at least once,
/// but not in every combination: a restore's command alone has over ten thousand.
pub fn lines_in<T: Serialize + DeserializeOwned>(format: Format, name: &str) -> String {
    let all = codec::within(format, || made_by::<T>(Maker::sparing()));
    describe(name, &all, |value: &T| codec::encode_at_least(format, value))
}

fn describe<T, B: AsRef<[u8]>>(name: &str, all: &[(T, String)], encode: impl Fn(&T) -> B) -> String {
    assert!(!all.is_empty(), "no {name} can be made");
    all.iter().map(|(value, words)| format!("{name} {} {words}\n", hex(encode(value).as_ref()))).collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

/// Holds `current` against a file below `tests/formats`. A file that is missing is written.
#[track_caller]
pub fn assert_frozen(file: &str, current: &str) {
    assert_all_frozen(&[(file, current)]);
}

/// Like [`assert_frozen`] for each file and its text. Writes all missing files before it fails.
#[track_caller]
pub fn assert_all_frozen(files: &[(&str, &str)]) {
    let (formats, mut written) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats"), Vec::new());
    for &(file, current) in files {
        let path = formats.join(file);
        if path.exists() {
            assert_same(file, &fs::read_to_string(&path).unwrap(), current);
        } else {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, current).unwrap();
            written.push(file);
        }
    }
    assert!(written.is_empty(), "missing from tests/formats, and now written: commit {written:?}");
}

#[track_caller]
fn assert_same(file: &str, frozen: &str, current: &str) {
    let only_in = |one: &str, other: &str, sign| -> String {
        let lines = one.lines().filter(|line| other.lines().all(|other| other != *line));
        lines.take(10).map(|line| format!("{sign} {line}\n")).collect()
    };
    assert!(
        frozen == current,
        "a released format has changed: see \"Changing a format\" in docs/design/contributing.md. \
         Against tests/formats/{file}:\n{}{}",
        only_in(frozen, current, '-'),
        only_in(current, frozen, '+'),
    );
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    enum Verdict {
        Ack,
        Nack { reasons: Vec<String> },
        Release(Option<Delay>, u8),
    }

    #[derive(Debug, PartialEq, Deserialize)]
    enum Delay {
        Backoff,
        Seconds(u8),
    }

    #[test]
    fn every_nested_variant_has_a_specimen_whose_fields_differ() {
        let expected = [
            (Verdict::Ack, "Ack"),
            (Verdict::Nack { reasons: vec!["s1".into()] }, "Nack reasons=s1"),
            (Verdict::Release(Some(Delay::Backoff), 1), "Release Backoff 1"),
            (Verdict::Release(Some(Delay::Seconds(1)), 2), "Release Seconds 1 2"),
        ];
        assert_eq!(specimens(), expected.map(|(value, words)| (value, words.to_owned())));
    }

    #[test]
    fn a_sparing_maker_takes_every_variant_but_not_every_combination() {
        let made = made_by::<(Verdict, Delay)>(Maker::sparing());
        let expected =
            ["Ack Backoff", "Ack Seconds 1", "Nack reasons=s1 Backoff", "Release Backoff 1 Backoff"];
        assert_eq!(Vec::from_iter(made.iter().map(|(_, words)| words.as_str())), expected);
    }
}
