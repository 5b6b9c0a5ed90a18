//! Finds the line of a field. This reads the text again, so it is for errors only.

use serde_saphyr::granit_parser::{Event, Parser};

/// Where an object is in its file.
#[derive(Default)]
pub struct ItemOrigin {
    /// The byte from which to count documents.
    pub offset: usize,
    /// Empty documents do not count.
    pub document: usize,
    /// Within the document, such as `.items[3]`.
    pub path: String,
}

/// Where a field is written.
pub struct FieldPlace {
    pub line: usize,
    /// The field's value as it was typed, if it is a single one.
    pub written: Option<String>,
}

/// A mapping or list that the parser is inside.
struct Open {
    path: String,
    next: Next,
}

enum Next {
    Index(usize),
    Key,
    ValueOf(String),
}

/// The place of `field` in the object, or of its nearest parent that is there.
pub fn locate(text: &str, origin: &ItemOrigin, field: &str) -> Option<FieldPlace> {
    let wanted = format!("{}.{field}", origin.path);
    let leads_there = |path: &str| {
        wanted.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let lines_before = text[..origin.offset].matches('\n').count();
    let mut open = Vec::<Open>::new();
    let mut document = 0;
    let mut found = None;
    for (event, span) in Parser::new_from_str(&text[origin.offset..]).map_while(Result::ok) {
        if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
            open.pop();
            document += usize::from(open.is_empty());
            if document > origin.document {
                break;
            }
        }
        if !event.is_node() || (open.is_empty() && event.scalar().is_some()) {
            continue;
        }
        let scalar = event.scalar().map(|(text, _)| text);
        let path = open.last_mut().map(|parent| parent.step(scalar)).unwrap_or_default();
        if document == origin.document && leads_there(&path) {
            let line = lines_before + span.start.line();
            let written = scalar.filter(|_| path == wanted);
            match &mut found {
                // A key has given the line already, and its value may begin on a later one.
                Some((known, FieldPlace { written: value, .. })) if *known == path => {
                    *value = written.map(Into::into)
                }
                _ => found = Some((path.clone(), FieldPlace { line, written: None })),
            }
        }
        match event {
            Event::MappingStart(..) => open.push(Open { path, next: Next::Key }),
            Event::SequenceStart(..) => open.push(Open { path, next: Next::Index(0) }),
            _ => {}
        }
    }
    found.map(|(_, place)| place)
}

impl Open {
    /// The path of the next node. A key has the path of its value.
    fn step(&mut self, scalar: Option<&str>) -> String {
        match std::mem::replace(&mut self.next, Next::Key) {
            Next::Index(index) => {
                self.next = Next::Index(index + 1);
                format!("{}[{index}]", self.path)
            }
            Next::Key => {
                let path = format!("{}.{}", self.path, scalar.unwrap_or_default());
                self.next = Next::ValueOf(path.clone());
                path
            }
            Next::ValueOf(path) => path,
        }
    }
}
