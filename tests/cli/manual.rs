//! The commands and links in the README and the manual.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::*;

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["", "docs", "docs/schedulers"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn commands_on_the_examples_print_what_is_shown() {
    let mut checked = 0;
    for (path, text) in pages() {
        for block in text.split("```console\n$ claimant ").skip(1) {
            let (command, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
            if !command.contains("-f examples/") {
                continue;
            }
            let printed = claimant(command.split('#').next().unwrap().trim(), "").stdout;
            let mut rest = printed.as_str();
            for part in shown.split("…\n").map(str::trim_end) {
                let found = rest.split_once(part);
                (_, rest) = found
                    .unwrap_or_else(|| panic!("{path:?} shows\n{part}\nbut `{command}` prints\n{printed}"));
            }
            checked += 1;
        }
    }
    assert!(checked >= 4, "only {checked} commands were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{path:?}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
