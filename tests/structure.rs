//! The shape that `docs/architecture.md` gives the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

/// The Rust files at or below `path`, each without its comments and its unit tests.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    vec![(path.into(), lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))]
}

/// The first names of the paths that start with `root::`, those in braces too.
fn imports(text: &str, root: &str) -> BTreeSet<String> {
    let paths = Regex::new(&format!(r"\b{root}::(\w+|\{{[^;]*)")).unwrap();
    let names = Regex::new(r"(?:^|[{,])\s*(\w+)(?:::\{[^}]*\})?").unwrap();
    let in_path = |path: regex::Captures| names.captures_iter(&path[1]).map(|name| name[1].into()).collect::<Vec<_>>();
    paths.captures_iter(text).flat_map(in_path).collect()
}

#[test]
fn a_module_imports_only_from_the_floors_below_its_own() {
    // `lib.rs` lists the floors from the top down, with an empty line between them.
    let (list, declaration) = (fs::read_to_string(source("lib.rs")).unwrap(), Regex::new(r"(?m)^mod (\w+);").unwrap());
    let mut floors = BTreeMap::new();
    for (floor, group) in list.split("\n\n").enumerate() {
        floors.extend(declaration.captures_iter(group).map(|module| (module[1].to_owned(), floor)));
    }
    assert_eq!(floors.len() + 2, fs::read_dir(source("")).unwrap().count(), "every module is a folder");
    for (module, floor) in &floors {
        for (path, text) in code(&source(module)) {
            for import in imports(&text, "crate").iter().filter(|import| *import != module) {
                assert!(floors[import] > *floor, "{} imports {import}, which is not below it", path.display());
            }
        }
    }
}

#[test]
fn the_pipelines_files_import_each_other_in_no_circle() {
    let files = code(&source("pipeline")).into_iter();
    let mut left: BTreeMap<_, _> =
        files.map(|(path, text)| (path.file_stem().unwrap().to_str().unwrap().to_owned(), text)).collect();
    let all: BTreeSet<_> = left.keys().cloned().collect();
    let uses = |name: &str, text: &str| -> BTreeSet<String> {
        let calls = all.iter().filter(|other| name == "mod" && text.contains(&format!("{other}::"))).cloned();
        let file_of = |import: String| if all.contains(&import) { import } else { "mod".into() };
        imports(text, "super").into_iter().map(file_of).chain(calls).collect()
    };
    while let Some(name) = left.keys().find(|name| uses(name, &left[*name]).iter().all(|used| !left.contains_key(used)))
    {
        left.remove(&name.clone());
    }
    assert_eq!(left.into_keys().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_pipeline_names_no_kind_of_content() {
    let kind = Regex::new(r"\b(Content|Kind)::[A-Z]\w+").unwrap();
    for (path, text) in code(&source("pipeline")) {
        let named: Vec<_> =
            kind.find_iter(&text).map(|name| name.as_str()).filter(|name| *name != "Kind::Refused").collect();
        assert_eq!(named, [""; 0], "{}", path.display());
    }
}
