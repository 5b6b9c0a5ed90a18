//! Keeps imports pointing one way, within modules too, and the deciding layers free of I/O, clocks and chance.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// Each layer with those that it may import, which bring theirs along.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("selector", &["model"]),
    ("ledger", &["model"]),
    ("fragmentation", &["selector", "ledger"]),
    ("allocator", &["fragmentation"]),
    ("claims", &["allocator"]),
    ("scheduler", &["claims"]),
    ("reconcile", &["scheduler"]),
    ("report", &["reconcile", "wire"]),
    ("wire", &["model"]),
    ("input", &["wire"]),
    ("server", &["model"]),
    ("cluster", &["wire"]),
    ("controller", &["report", "cluster", "server"]),
    ("guard", &["controller"]),
    ("api", &["controller"]),
    ("cli", &["input", "guard", "api"]),
];
const PURE: [&str; 10] = [
    "model",
    "selector",
    "ledger",
    "fragmentation",
    "allocator",
    "claims",
    "scheduler",
    "reconcile",
    "report",
    "wire",
];

fn may_import(layer: &str, other: &str) -> bool {
    let (_, imports) =
        LAYERS.iter().find(|(name, _)| *name == layer).unwrap_or_else(|| panic!("{layer} is no layer"));
    layer == other || imports.iter().any(|import| may_import(import, other))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Each file of each layer, without its comments and tests.
fn sources() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let in_layer = |path: &PathBuf| {
        path.parent() != Some(&root) && !path.iter().any(|part| part == "tests" || part == "tests.rs")
    };
    let read = |path: PathBuf| {
        let layer = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_string_lossy().into_owned();
        let text = fs::read_to_string(&path).unwrap();
        let lines = text
            .lines()
            .take_while(|line| !line.starts_with("mod tests {"))
            .filter(|line| !line.trim().starts_with("//"));
        (layer, path, lines.collect::<Vec<_>>().join("\n"))
    };
    files(&root).into_iter().filter(in_layer).map(read).collect()
}

#[test]
fn imports_point_one_way() {
    let path = Regex::new(r"crate::(\w+)").unwrap();
    let block = Regex::new(r"(?s)use crate::\{(.*?)\};").unwrap();
    let nested = Regex::new(r"\{[^{}]*\}").unwrap();
    let mut seen = 0;
    for (layer, file, text) in sources() {
        let mut imports: Vec<_> = path.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        for found in block.captures_iter(&text) {
            let flat = (0..4).fold(found[1].to_owned(), |text, _| nested.replace_all(&text, "").into_owned());
            imports
                .extend(flat.split(',').filter_map(|item| item.trim().split("::").next()).map(String::from));
        }
        for import in imports.iter().filter(|import| !import.is_empty()) {
            assert!(may_import(&layer, import), "{} imports {import}", file.display());
            seen += 1;
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
}

#[test]
fn deciding_layers_are_pure() {
    let impure = Regex::new(r"\b((tokio|kube|tracing|fastrand)::|async fn|new_v4|std::(fs|net::Tcp\w+|env)|\w+::now\(|e?println!)").unwrap();
    for (_, file, text) in sources().iter().filter(|(layer, ..)| PURE.contains(&layer.as_str())) {
        assert_eq!(impure.find(text).map(|found| found.as_str()), None, "in {}", file.display());
    }
}

#[test]
fn the_files_of_a_module_do_not_import_each_other_in_a_circle() {
    let imports = Regex::new(r"(?ms)^use super::(.*?);").unwrap();
    let definitions = Regex::new(r"(?m)^pub\S* (?:struct|enum|type|fn|const) (\w+)").unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let mut files = sources();
    files.retain(|(_, path, _)| !path.ends_with("mod.rs"));
    let mut imported = BTreeMap::new();
    for (_, path, text) in &files {
        let names: BTreeSet<_> = imports
            .find_iter(text)
            .flat_map(|line| word.find_iter(line.as_str()))
            .map(|name| name.as_str())
            .collect();
        let is_imported = |(_, other, text): &&(String, PathBuf, String)| {
            other.parent() == path.parent()
                && other != path
                && definitions.captures_iter(text).any(|found| names.contains(&found[1]))
        };
        imported
            .insert(path, files.iter().filter(is_imported).map(|(_, other, _)| other).collect::<Vec<_>>());
    }
    assert!(imported.values().flatten().count() > 100);
    // Files that import none of the rest are taken away, until only circles are left.
    while let Some(leaf) = imported
        .iter()
        .find(|(_, others)| others.iter().all(|other| !imported.contains_key(other)))
        .map(|(path, _)| *path)
    {
        imported.remove(leaf);
    }
    assert!(imported.is_empty(), "{imported:#?}");
}
