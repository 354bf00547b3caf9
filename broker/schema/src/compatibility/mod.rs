//! Decides whether a Schema may change from one list of versions to another.
//!
//! Whether one JSON Schema accepts all that another does cannot be decided in general. These rules look for a
//! proof, and refuse the change when they find none. A *writer* is the version under which data was accepted,
//! and a *reader* is the version that must accept it too.

mod case;
mod containers;
mod identical;
mod proof;
mod scalars;
mod unions;

use jsonschema::json::cmp;
use millrace_api::{
    ErrorKind, Result,
    proto::admin::{Compatibility, SchemaConfig, SchemaVersion},
};
use proof::{Proof, Work};
use serde_json::Value;

use crate::{
    document::{self, Document},
    pointer, validator,
};

const CURE: &str = "use a new event type, or set `compatibility: None`";

/// Checks that the versions in force are kept, and that each new one is compatible with all before it.
pub fn check_change(earlier: Option<&SchemaConfig>, next: &SchemaConfig) -> Result<()> {
    let in_force = earlier.map(|config| config.versions.as_slice()).unwrap_or_default();
    check_kept(in_force, &next.versions)?;
    if next.compatibility() == Compatibility::None || next.versions.len() <= in_force.len().max(1) {
        return Ok(());
    }
    validator::on_large_stack(|| check_new(next, in_force.len()))
}

fn check_kept(in_force: &[SchemaVersion], next: &[SchemaVersion]) -> Result<()> {
    for (index, version) in in_force.iter().enumerate() {
        let cause = match next.iter().position(|other| other.name == version.name) {
            None => "removed: keep it, and set `retired: true`",
            Some(at) if at != index => "moved: keep the order, and add new versions at the end",
            Some(at) if !is_unchanged(version, &next[at])? => "edited: restore it, and add a new version",
            Some(_) => continue,
        };
        let message = format!("version {:?} is in force, and cannot be {cause}", version.name);
        return Err(ErrorKind::Conflict.because(message));
    }
    Ok(())
}

fn is_unchanged(before: &SchemaVersion, after: &SchemaVersion) -> Result<bool> {
    Ok(before.json_schema == after.json_schema || cmp::equal(&parse(before)?, &parse(after)?))
}

fn parse(version: &SchemaVersion) -> Result<Value> {
    document::parse(version).map_err(document::about(version))
}

fn check_new(config: &SchemaConfig, first_new: usize) -> Result<()> {
    let roots = config.versions.iter().map(parse).collect::<Result<Vec<_>>>()?;
    let mut versions = Vec::new();
    for (version, root) in config.versions.iter().zip(&roots) {
        let document = Document::new(root).map_err(document::about(version))?;
        versions.push(Version { name: &version.name, document });
    }
    let mut work = Work::new();
    for (index, new) in versions.iter().enumerate().skip(first_new) {
        // All of them, because the exception for optional properties does not carry from one to the next:
        // a property could be dropped, and then added with another type.
        for old in versions[..index].iter().rev() {
            compare(old, new, Direction::Backward, &mut work)?;
            if config.compatibility() == Compatibility::Full {
                compare(old, new, Direction::Forward, &mut work)?;
            }
        }
    }
    Ok(())
}

struct Version<'a> {
    name: &'a str,
    document: Document<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// The new version reads what the old one allowed.
    Backward,
    Forward,
}

fn compare<'a>(old: &Version<'a>, new: &Version<'a>, direction: Direction, work: &mut Work) -> Result<()> {
    let is_backward = direction == Direction::Backward;
    let (writer, reader) = if is_backward { (old, new) } else { (new, old) };
    let Err(gap) = Proof::new(&writer.document, &reader.document, is_backward, work).run() else {
        return Ok(());
    };
    let verdict = if gap.is_outside_rules { "cannot be shown compatible" } else { "is not compatible" };
    Err(ErrorKind::Conflict.because(format!(
        "version {:?} {verdict} with {:?}: {:?} must accept all that {:?} allows, but its {} {}; {CURE}",
        new.name,
        old.name,
        reader.name,
        writer.name,
        pointer::locate(reader.document.root, gap.schema, gap.keyword),
        gap.reason,
    )))
}
