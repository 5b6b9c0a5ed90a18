//! Keeps imports pointing one way, within modules too, and the deciding layers free of I/O, clocks and chance.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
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
    ("replay", &["reconcile"]),
    ("report", &["replay", "wire"]),
    ("wire", &["model"]),
    ("input", &["wire"]),
    ("server", &["model"]),
    ("cluster", &["wire"]),
    ("controller", &["report", "cluster", "server"]),
    ("guard", &["controller"]),
    ("api", &["controller"]),
    ("cli", &["input", "guard", "api"]),
];
const PURE: [&str; 11] = [
    "model",
    "selector",
    "ledger",
    "fragmentation",
    "allocator",
    "claims",
    "scheduler",
    "reconcile",
    "replay",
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
fn the_reason_of_every_filter_is_documented() {
    let page = include_str!("../docs/scoring.md");
    let reason = Regex::new(r"[A-Z_]+: (\w+) as \w+(, by_choice)? =").unwrap();
    let all = Vec::from_iter(sources().into_iter().map(|(.., text)| text)).concat();
    let names: Vec<_> = reason.captures_iter(&all).map(|found| found[1].to_owned()).collect();
    assert!(names.len() > 10, "{names:?}");
    names.iter().for_each(|name| assert!(page.contains(&format!("`{name}`")), "{name}"));
}

#[test]
fn deciding_layers_are_pure() {
    let impure = Regex::new(r"\b((tokio|kube|tracing|fastrand)::|async fn|new_v4|std::(fs|net::Tcp\w+|env)|\w+::now\(|e?println!)").unwrap();
    for (_, file, text) in sources().iter().filter(|(layer, ..)| PURE.contains(&layer.as_str())) {
        assert_eq!(impure.find(text).map(|found| found.as_str()), None, "in {}", file.display());
    }
}

/// The path of a module or item, without `crate`.
type ModulePath = Vec<String>;

/// What one file defines, and the paths in its `use` declarations.
struct Module {
    items: BTreeSet<String>,
    imports: Vec<ModulePath>,
}

/// The full paths in a use tree, such as `super::{a::B, c}`, that is written in `module`.
fn expand(tree: &str, module: &[String]) -> Vec<ModulePath> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bas \w+|\w+|[{},*;]").unwrap());
    let mut paths = Vec::new();
    let mut prefixes = vec![module.to_vec()];
    let mut path = module.to_vec();
    let mut is_named = false;
    for token in TOKEN.find_iter(tree).map(|token| token.as_str()) {
        match token {
            "{" => prefixes.push(path.clone()),
            "," | "}" | ";" => {
                paths.extend(is_named.then_some(path));
                prefixes.truncate(prefixes.len() - usize::from(token == "}"));
                path = prefixes.last().unwrap().clone();
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            _ if token == "self" || token.starts_with("as ") => {}
            name => path.push(name.into()),
        }
        is_named = !matches!(token, "{" | "," | "}");
    }
    paths
}

fn modules() -> BTreeMap<ModulePath, Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let uses = Regex::new(r"(?ms)^(?:pub\S* )?use (.*?;)").unwrap();
    let items =
        Regex::new(r"(?m)^(?:pub\S* )?(?:async )?(?:struct|enum|type|fn|const|static|trait) (\w+)").unwrap();
    let read = |(_, file, text): (String, PathBuf, String)| {
        let file = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = file.iter().map(|part| part.to_string_lossy().into_owned());
        let path: ModulePath = parts.filter(|part| part != "mod").collect();
        let imports = uses.captures_iter(&text).flat_map(|found| expand(&found[1], &path)).collect();
        let items = items.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        (path, Module { items, imports })
    };
    sources().into_iter().map(read).collect()
}

/// The module that a path means, or that defines the item that it means. What a module takes from its children is followed.
fn home_of(path: &[String], modules: &BTreeMap<ModulePath, Module>) -> Option<ModulePath> {
    if modules.contains_key(path) {
        return Some(path.to_vec());
    }
    let (item, parent) = path.split_last()?;
    let module = modules.get(parent)?;
    if module.items.contains(item) {
        return Some(parent.to_vec());
    }
    module.imports.iter().find_map(|import| {
        let (last, from) = import.split_last()?;
        let may_have_it =
            (last == item || last == "*") && from.len() > parent.len() && from.starts_with(parent);
        may_have_it.then(|| home_of(&[from, std::slice::from_ref(item)].concat(), modules))?
    })
}

/// A folder counts as one beside its siblings, so a file may not import from a folder that imports from it.
#[test]
fn the_files_and_folders_of_a_module_do_not_import_each_other_in_a_circle() {
    let modules = modules();
    let mut edges = BTreeSet::new();
    for (from, module) in &modules {
        for to in module.imports.iter().filter_map(|import| home_of(import, &modules)) {
            // None for an import from a module's own parent or child.
            let fork = from.iter().zip(&to).position(|(a, b)| a != b);
            edges.extend(fork.map(|fork| (from[..=fork].join("::"), to[..=fork].join("::"))));
        }
    }
    assert!(edges.len() > 300, "only {} imports were found", edges.len());
    // Imports that nothing leads to, or that lead nowhere, are taken away until only circles are left.
    loop {
        let before = edges.clone();
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = before.iter().cloned().unzip();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges == before {
            break;
        }
    }
    assert!(edges.is_empty(), "{edges:?}");
}
