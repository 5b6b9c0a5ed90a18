//! Finds the files that the paths name, and reads each as text.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::InputError;
use crate::model::Name;

const MAX_BYTES: u64 = 1 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file to read, or standard input.
pub struct InputFile {
    pub path: PathBuf,
    /// As messages call it.
    pub name: Name,
    /// Found in a folder, not named by the user.
    pub incidental: bool,
}

impl InputFile {
    /// Whether it was named as `-`.
    pub fn is_stdin(&self) -> bool {
        is_stdin(&self.path)
    }
}

/// Replaces each folder by the manifests directly in it, in name order.
pub fn sources(paths: &[PathBuf]) -> Result<Vec<InputFile>, InputError> {
    let source = |path: PathBuf, incidental| InputFile { name: name(&path).into(), path, incidental };
    let mut sources = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            sources.push(source(path.clone(), false));
            continue;
        }
        let files = manifests_in(path).map_err(|error| InputError::new(&name(path), None, error))?;
        if files.is_empty() {
            return Err(InputError::new(&name(path), None, "the folder has no .yaml, .yml or .json file"));
        }
        sources.extend(files.into_iter().map(|file| source(file, true)));
    }
    Ok(sources)
}

fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_manifest = |path: &PathBuf| {
        // Editors and macOS leave hidden files with the same extension beside the real ones.
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = path.extension().unwrap_or_default();
        !hidden && !path.is_dir() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    };
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(is_manifest);
    files.sort();
    Ok(files)
}

/// Reads a file or `-`: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String, InputError> {
    let bytes = read_bytes(path).map_err(|error| InputError::new(&name(path), None, error))?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line =
            text.split(char::REPLACEMENT_CHARACTER).next().map(|before| before.matches('\n').count() + 1);
        let cause = format!("this is not {} text; save the file as UTF-8", encoding.name());
        return Err(InputError::new(&name(path), line, cause));
    }
    // Joining files leaves each one's mark at the start of a line, and both parsers take that for content.
    Ok(text.replace("\n\u{feff}", "\n"))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("the input is larger than the limit of 1 GiB");
    let (reader, size): (Box<dyn Read>, u64) = if is_stdin(path) {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    if size > MAX_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    if reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}
