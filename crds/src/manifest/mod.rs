//! Manifests without Kubernetes, in any form that `kubectl apply` takes.
//!
//! Every error and note names its file and line.

mod document;
mod source;
mod tree;

use std::{fmt, path::PathBuf};

use millrace_api::proto::admin::Resource;
use tree::Node;

/// Something to say about a place in a manifest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Remark {
    pub file: String,
    pub line: Option<u64>,
    pub text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.text),
            None => write!(f, "{}: {}", self.file, self.text),
        }
    }
}

#[derive(Debug, Default)]
pub struct Manifests {
    declared: Vec<Declared>,
    /// What was passed over.
    pub notes: Vec<Remark>,
}

#[derive(Debug)]
struct Declared {
    resource: Resource,
    file: String,
    node: Node,
}

impl Manifests {
    /// Reads files, the YAML and JSON files in directories, and `-` for standard input.
    pub fn read(paths: &[PathBuf]) -> Result<Self, Remark> {
        let mut manifests = Self::default();
        for path in paths {
            for (file, bytes) in source::read(path)? {
                manifests.add(&file, &bytes)?;
            }
        }
        Ok(manifests)
    }

    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<(), Remark> {
        let remark = |(line, text)| Remark { file: file.to_owned(), line: Some(line), text };
        for node in tree::parse(&source::decode(bytes).map_err(remark)?).map_err(remark)? {
            self.add_document(file, node)?;
        }
        Ok(())
    }

    /// A resource that names no namespace has an empty one.
    pub fn resources(&self) -> Vec<Resource> {
        self.declared.iter().map(|declared| declared.resource.clone()).collect()
    }

    /// Finds the place of a broker's complaint, which starts like `topic shop/orders: partitions`.
    pub fn locate(&self, complaint: &str) -> Option<Remark> {
        let (subject, cause) = complaint.split_once(": ")?;
        let (kind, (namespace, name)) =
            subject.split_once(' ').and_then(|(kind, name)| Some((kind, name.split_once('/')?)))?;
        let declared = self.declared.iter().find(|Declared { resource, .. }| {
            resource.config.as_ref().is_some_and(|config| config.kind().noun() == kind)
                && resource.name == name
                && (resource.namespace.is_empty() || resource.namespace == namespace)
        })?;
        let field = cause.split([':', ' ']).next().unwrap_or_default();
        let line = document::line_of_fault(&declared.node, field, cause);
        Some(Remark { file: declared.file.clone(), line: Some(line), text: complaint.to_owned() })
    }

    fn add_document(&mut self, file: &str, node: Node) -> Result<(), Remark> {
        let remark = |(line, text)| Remark { file: file.to_owned(), line: Some(line), text };
        let reading = document::read(&node).map_err(remark)?;
        self.notes.extend(reading.notes.into_iter().map(remark));
        for item in reading.items {
            self.add_document(file, item.clone())?;
        }
        let Some(resource) = reading.resource else { return Ok(()) };
        let identity = |r: &Resource| {
            (r.config.as_ref().map(|config| config.kind()), r.namespace.clone(), r.name.clone())
        };
        for earlier in self.declared.extract_if(.., |other| {
            other.resource.name == resource.name && identity(&other.resource) == identity(&resource)
        }) {
            let text = format!(
                "{} was declared at {}:{} too; this one counts",
                resource.name, earlier.file, earlier.node.line
            );
            self.notes.push(remark((node.line, text)));
        }
        self.declared.push(Declared { resource, file: file.to_owned(), node });
        Ok(())
    }
}

/// A line, and what is to be said of it.
type Finding = (u64, String);
