//! How far a watch has come, and how to tell whether the server still has that history.
//!
//! A restore of etcd sets the version back, but other writes soon push it past ours again. So the last
//! change that the watch showed is checked too.

use super::{Raw, read::ListPage};
use crate::{
    model::{Name, Version},
    wire::{Resource, escape},
};

#[derive(Debug, Default)]
pub(super) struct Position {
    pub version: Version,
    pub last_change: Option<LastChange>,
}

#[derive(Debug)]
pub(super) struct LastChange {
    namespace: Name,
    name: Name,
    version: Version,
    /// It was not a deletion.
    exists: bool,
}

impl Position {
    /// Moves on to the version of a bookmark.
    pub fn advance(&mut self, raw: &Raw) {
        self.version = self.version.max(raw.version().unwrap_or_default());
    }

    /// Moves on to a change, unless a later one has been seen.
    pub fn saw(&mut self, raw: &Raw, exists: bool) {
        let version = raw.version().unwrap_or_default();
        if version >= self.version {
            self.version = version;
            self.last_change = Some(LastChange {
                namespace: raw.namespace().into(),
                name: raw.name().into(),
                version,
                exists,
            });
        }
    }

    /// A list of nothing but the object that changed last.
    pub fn check_path(&self, resource: Resource) -> String {
        match &self.last_change {
            Some(LastChange { namespace, name, .. }) => {
                let collection =
                    resource.collection(Some(namespace.as_str()).filter(|name| !name.is_empty()));
                format!("{collection}?fieldSelector=metadata.name%3D{}", escape(name))
            }
            None => format!("{}?limit=1", resource.collection(None)),
        }
    }

    /// Whether the answer to [`Self::check_path`] shows that versions have gone backwards.
    pub fn is_ahead_of(&self, page: &ListPage) -> bool {
        let is_undone = |last: &LastChange| page.items().iter().any(|raw| raw.version() < Some(last.version));
        page.version() < self.version || self.last_change.as_ref().is_some_and(is_undone)
    }

    /// An object that is missing may have been deleted since, or may never have been in the snapshot.
    pub fn is_confirmed_by(&self, page: &ListPage) -> bool {
        self.last_change.as_ref().is_none_or(|last| !last.exists || !page.items().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(version: u64) -> Value {
        json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}})
    }

    #[test]
    fn a_restore_shows_in_the_version_or_in_the_last_change() {
        // Whether the change at version 50 left the object, the list's version, and the object's in it.
        for (exists, listed_at, found, ahead, confirmed) in [
            (true, 50, Some(50), false, true),
            (true, 70, Some(60), false, true),
            (true, 49, Some(40), true, true),
            (true, 70, Some(40), true, true),
            (true, 70, None, false, false),
            (false, 70, None, false, true),
            (false, 70, Some(60), false, true),
            (false, 70, Some(40), true, true),
        ] {
            let mut position = Position::default();
            position.saw(&serde_json::from_str(&object(50).to_string()).unwrap(), exists);
            let items = Value::from_iter(found.map(object));
            let page = json!({"metadata": object(listed_at)["metadata"], "items": items});
            let page = serde_json::from_str(&page.to_string()).unwrap();
            let verdict = (position.is_ahead_of(&page), position.is_confirmed_by(&page));
            assert_eq!(verdict, (ahead, confirmed), "{exists} {listed_at} {found:?}");
        }
    }
}
