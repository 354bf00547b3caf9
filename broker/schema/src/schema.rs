//! The compiled versions of one Schema, and the choice among them for an event.

use std::fmt;

use jsonschema::Validator;
use millrace_api::{
    Attributes, Error, ErrorKind, Result, excerpt,
    proto::{
        admin::{SchemaConfig, SchemaVersion},
        v1::Violation,
    },
};

use crate::{
    cost::Cost,
    data::{Data, Meter, Metered},
    document::{self, Document},
    limits, validator, violations,
};

pub struct Schema {
    event_type: String,
    /// Oldest first.
    versions: Vec<Version>,
}

struct Version {
    name: String,
    retired: bool,
    validator: Validator<Metered>,
    cost: Cost,
}

/// Why a version did not accept data.
enum Failure {
    Invalid,
    TooDeep,
    TooCostly,
}

impl Schema {
    /// Refuses a version that is invalid, refers to another document, or is over a limit.
    pub fn compile(config: &SchemaConfig) -> Result<Self> {
        let versions = validator::on_large_stack(|| {
            let versions = config.versions.iter();
            versions
                .map(|one| Version::compile(one).map_err(document::about(one)))
                .collect::<Result<Vec<_>>>()
        })?;
        Ok(Self { event_type: config.r#type.clone(), versions })
    }

    /// Checks an event against the version that its `dataschema` picks, or else against each that is not
    /// retired. The error quotes no value of the data, because it is logged.
    pub fn check(&self, attributes: Attributes<'_>, data: &[u8]) -> Result<()> {
        let [dataschema, content_type] = attributes.get_each(["dataschema", "datacontenttype"]);
        let name = dataschema.and_then(|uri| uri.rsplit_once(['/', ':'])).map(|(_, name)| name);
        if let Some(picked) = name.and_then(|name| self.version(name)) {
            if picked.retired {
                let cause = "the version is retired: publish under one that is not";
                return Err(self.refusal(picked, violations::of_whole(cause)));
            }
            return self.check_any(picked, &[], content_type, data);
        }
        match (self.versions.iter().rposition(|version| !version.retired), self.versions.last()) {
            (Some(at), _) => self.check_any(&self.versions[at], &self.versions[..at], content_type, data),
            (None, Some(last)) => {
                let cause = "every version is retired: add one, or stop publishing this type";
                Err(self.refusal(last, violations::of_whole(cause)))
            }
            (None, None) => Ok(()),
        }
    }

    /// Checks an event against one version, retired or not, whatever its `dataschema` says.
    pub fn check_version(&self, name: &str, attributes: Attributes<'_>, data: &[u8]) -> Result<()> {
        let Some(version) = self.version(name) else {
            return Err(ErrorKind::NotFound.because(format!("the schema has no version {:?}", excerpt(name))));
        };
        self.check_any(version, &[], attributes.get("datacontenttype"), data)
    }

    fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    fn check_any(
        &self,
        newest: &Version,
        earlier: &[Version],
        content_type: Option<&str>,
        bytes: &[u8],
    ) -> Result<()> {
        let data = Data::parse(content_type, bytes)
            .map_err(|cause| self.refusal(newest, violations::of_whole(&cause)))?;
        let Err(failure) = newest.accept(&data) else { return Ok(()) };
        if earlier.iter().rev().any(|version| !version.retired && version.accept(&data).is_ok()) {
            return Ok(());
        }
        let errors = match failure {
            Failure::Invalid => violations::find(&newest.validator, newest.cost, &data),
            Failure::TooDeep => violations::of_whole(&format!(
                "the data is nested over {} levels deep, the most that this schema can check",
                newest.cost.data_depth()
            )),
            Failure::TooCostly => violations::of_whole(&format!(
                "the data takes over {} steps to check: send less of it, or simplify the schema",
                limits::steps(bytes.len())
            )),
        };
        Err(self.refusal(newest, errors))
    }

    fn refusal(&self, version: &Version, errors: Vec<Violation>) -> Error {
        let first = match errors.first() {
            // The pointer holds a publisher's property names, which must not break a line of the log.
            Some(first) if !first.pointer.is_empty() => {
                format!(" at {}: {}", first.pointer.escape_debug(), first.detail)
            }
            Some(first) => format!(": {}", first.detail),
            None => String::new(),
        };
        let mut error = ErrorKind::SchemaViolation.because(format!(
            "the event does not match version {:?} of the schema for {:?}{first}",
            version.name,
            excerpt(&self.event_type)
        ));
        error.errors = errors;
        error
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Schema").field("event_type", &self.event_type).finish_non_exhaustive()
    }
}

impl Version {
    fn compile(version: &SchemaVersion) -> Result<Self> {
        let root = document::parse(version)?;
        let document = Document::new(&root)?;
        let cost = Cost::of(&document)?;
        let validator = validator::build(&root, document.draft)?;
        Ok(Self { name: version.name.clone(), retired: version.retired, validator, cost })
    }

    fn accept(&self, data: &Data<'_>) -> Result<(), Failure> {
        if data.depth > self.cost.data_depth() {
            return Err(Failure::TooDeep);
        }
        let meter = Meter::new(data.bytes);
        let is_valid = self.validator.is_valid(data.root(&meter));
        if meter.has_stopped() {
            Err(Failure::TooCostly)
        } else if is_valid {
            Ok(())
        } else {
            Err(Failure::Invalid)
        }
    }
}
