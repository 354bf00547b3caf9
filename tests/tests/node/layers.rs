//! The top-level modules of each crate import in one direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use millrace_tests::repository;
use syn::{Item, UseTree};

/// What each module imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Each path that `tree` names, as its segments.
fn paths(tree: &UseTree) -> Vec<Vec<String>> {
    match tree {
        UseTree::Path(path) => {
            paths(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Group(group) => group.items.iter().flat_map(paths).collect(),
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
    }
}

/// The paths that the file's own `use` items name. Those of its tests are left out.
fn uses(file: &Path) -> Vec<Vec<String>> {
    let items = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items;
    items
        .iter()
        .flat_map(|item| if let Item::Use(item) = item { paths(&item.tree) } else { Vec::new() })
        .collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(path).iter().flat_map(|path| sources(path)).collect(),
        false => {
            path.extension().filter(|extension| *extension == "rs").map(|_| path.into()).into_iter().collect()
        }
    }
}

fn imports(folder: &Path) -> Imports {
    let (roots, modules): (Vec<_>, Vec<_>) =
        entries(folder).into_iter().partition(|path| path.ends_with("lib.rs") || path.ends_with("main.rs"));
    let reexported = BTreeMap::from_iter(
        uses(&roots[0]).into_iter().filter_map(|path| Some((path.last()?.clone(), path[0].clone()))),
    );
    let of_module = |module: &PathBuf| {
        let name = module.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = sources(module)
            .into_iter()
            .flat_map(|file| uses(&file))
            .filter(|path| path[0] == "crate" && path.len() > 1);
        let imported = own
            .map(|path| reexported.get(&path[1]).unwrap_or(&path[1]).clone())
            .filter(|other| *other != name)
            .collect();
        (name, imported)
    };
    modules.iter().map(of_module).collect()
}

/// The modules that are in a cycle, or import one that is.
fn tangled(mut imports: Imports) -> Vec<String> {
    while let Some(lowest) =
        imports.iter().find(|(_, used)| used.iter().all(|one| !imports.contains_key(one)))
    {
        imports.remove(&lowest.0.clone());
    }
    imports.into_keys().collect()
}

#[test]
fn no_crate_has_modules_that_import_each_other() {
    let others = ["crds", "operator", "tests/simulation"].map(|folder| repository().join(folder));
    for folder in entries(&repository().join("broker")).into_iter().filter(|path| path.is_dir()).chain(others)
    {
        assert_eq!(tangled(imports(&folder.join("src"))), [""; 0], "in {}", folder.display());
    }
}

#[test]
fn a_cycle_through_a_reexport_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "pub use a::A;"),
        ("a.rs", "use crate::{b::B, c};"),
        ("b.rs", "use crate::A;"),
        ("c.rs", ""),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    assert_eq!(tangled(imports(folder.path())), ["a", "b"]);
}
