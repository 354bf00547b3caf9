//! The YAML that the README and the manual show.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::repository;

/// Either whole manifests that go on top of the shop's, or the chart's values.
pub struct Block {
    pub page: String,
    pub yaml: String,
}

impl Block {
    pub fn is_values(&self) -> bool {
        self.yaml.starts_with("# values.yaml")
    }
}

/// Each page's are in their order.
pub fn blocks() -> Vec<Block> {
    let pages = files_under(&repository().join("docs")).into_iter();
    let mut blocks = Vec::new();
    let pages = pages.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in pages.chain([repository().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let found = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        blocks.extend(found.map(|yaml| Block { page: page.display().to_string(), yaml: yaml.into() }));
    }
    assert!(blocks.len() > 5, "the manual's examples were not found");
    blocks
}

pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
