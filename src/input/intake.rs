//! Does for an object from a file what an API server would: sorts, completes and checks it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
};

use serde_json::Value;

use super::{Contents, InputError, document::Item, locate::locate, source::Source, spelling};
use crate::{
    model::{Fault, Kind, Name, Object, ObjectKey, PodKey, Reach, Uid, digest},
    wire::{self, Detail},
};

const MAX_QUOTED_BYTES: usize = 80;
const DRA: &str = "resource.k8s.io";
const DRA_VERSIONS: [&str; 4] = ["v1", "v1beta2", "v1beta1", "v1alpha3"];
const WORKLOADS: [&str; 6] = ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "StatefulSet"];

/// The kinds that we read, each with its API group.
fn known_kinds() -> impl Iterator<Item = (Kind, &'static str)> + Clone {
    Kind::FOR_SERVING.into_iter().chain(Kind::FOR_SCORING).map(|kind| (kind, wire::Source::of(kind).group))
}

#[derive(Default)]
pub struct Intake {
    namespace: Name,
    contents: Contents,
    /// By kind and name, each object's digest and file.
    seen: HashMap<String, (u64, Name)>,
    hasher: RandomState,
    /// By kind, the objects that would create pods.
    workloads: BTreeMap<Name, usize>,
    warnings: BTreeSet<String>,
}

fn fault(field: &str, cause: impl Into<String>) -> Fault {
    Fault { field: field.into(), cause: cause.into() }
}

impl Intake {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn take(&mut self, source: &Source, text: &str, item: Item) -> Result<(), InputError> {
        let refuse = |object: &str, Fault { field, mut cause }| {
            let place = locate(text, &item.origin, &field);
            // Not every message quotes the value, and as a number 1.10 has lost its spelling.
            let is_about_value = !cause.ends_with('?') && field != "metadata.name";
            let written = place.as_ref().and_then(|place| place.written.as_ref()).filter(|_| is_about_value);
            if let Some(written) =
                written.filter(|text| text.len() <= MAX_QUOTED_BYTES && !cause.contains(*text))
            {
                cause += &format!(" (it is written {written})");
            }
            let parts: Vec<_> =
                [object, &field, &cause].into_iter().filter(|part| !part.is_empty()).collect();
            InputError::new(&source.name, place.map(|place| place.line), parts.join(": "))
        };
        let Some(known) = self.classify(source, &item).map_err(|fault| refuse("", fault))? else {
            return Ok(());
        };
        let mut tree: Value = serde_json::from_str(&item.json)
            .map_err(|error| refuse(known.name(), fault("", error.to_string())))?;
        let object = self.complete(known, &mut tree);
        self.admit(known, &object, &tree, source).map_err(|fault| refuse(&object, fault))
    }

    pub fn warn(&mut self, source: &Source, warning: &str) {
        self.warnings.insert(format!("{}: {warning}", source.name));
    }

    fn classify(&mut self, source: &Source, item: &Item) -> Result<Option<Kind>, Fault> {
        let Item { kind, api_version, .. } = item;
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let mut ours =
            known_kinds().filter(|(_, of)| *of == group || api_version.is_empty()).map(|(known, _)| known);
        if let Some(meant) = spelling::intended(kind, ours.clone().map(|known| known.name())) {
            return Err(fault("kind", format!("unknown kind {kind:?}; did you mean {meant}?")));
        }
        if !kind.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-') {
            return Err(fault(
                "kind",
                format!("{kind:?} is not a kind, which has only ASCII letters and digits"),
            ));
        }
        match ours.find(|known| known.name() == kind) {
            Some(_) if group == DRA && !DRA_VERSIONS.contains(&version) => {
                let cause =
                    format!("{api_version:?} is not supported; use one of {}", DRA_VERSIONS.join(", "));
                return Err(fault("apiVersion", cause));
            }
            Some(known) => return Ok(Some(known)),
            None if kind.is_empty() && api_version.is_empty() && source.incidental => {
                self.warn(source, "ignored a document that has no kind");
            }
            None if kind.is_empty() => {
                return Err(fault("kind", "is required, or this is not a Kubernetes object"));
            }
            None if group == DRA || known_kinds().any(|(known, _)| known.name() == kind) => {
                self.warn(source, &format!("ignored kind {kind} of apiVersion {api_version}"));
            }
            None if WORKLOADS.contains(&kind.as_str()) => {
                *self.workloads.entry(kind.clone()).or_default() += 1
            }
            None => {}
        }
        Ok(None)
    }

    /// Fills in what a server would set, and gives the object's kind and name.
    fn complete(&self, known: Kind, tree: &mut Value) -> String {
        if let Value::Object(fields) = tree {
            fields.retain(|key, _| key != "kind" && key != "apiVersion");
        }
        let Some(Value::Object(metadata)) = tree.get_mut("metadata") else { return known.name().into() };
        let mut text_or = |field: &str, default: &str| {
            let value = metadata.entry(field).or_insert(Value::Null);
            if value.is_null() || *value == "" {
                *value = default.into();
            }
            value.as_str().map_or_else(|| value.to_string(), Into::into)
        };
        let generated = match text_or("generateName", "") {
            prefix if prefix.is_empty() => prefix,
            prefix => format!("{prefix}{}", digest([self.seen.len().to_string().as_str()])),
        };
        let name = text_or("name", &generated);
        if name.is_empty() || ObjectKey::new(known, "", "").path().0.is_none() {
            return format!("{} {name}", known.name()).trim_end().into();
        }
        let namespace = text_or("namespace", &self.namespace);
        if known == Kind::Pod {
            text_or("uid", &stand_in_uid(&PodKey::new(&namespace, &name)));
        }
        format!("{} {namespace}/{name}", known.name())
    }

    fn admit(&mut self, known: Kind, object: &str, tree: &Value, source: &Source) -> Result<(), Fault> {
        spelling::check(known.name(), tree)?;
        let digest = self.hasher.hash_one(tree);
        match self.seen.insert(object.into(), (digest, source.name.as_str().into())) {
            Some((earlier, _)) if earlier == digest => return Ok(()),
            Some((_, file)) => {
                return Err(fault(
                    "metadata.name",
                    format!("a different object in {file} has the same name"),
                ));
            }
            None => {}
        }
        let decoded =
            usable(wire::decode(known, &tree.to_string(), Detail::Scoring).map_err(|error| error.fault)?)?;
        if matches!(&decoded, Object::Slice(slice) if slice.reach == Reach::Nowhere && !slice.devices.is_empty())
        {
            let lack = "none of nodeName, nodeSelector, allNodes and perDeviceNodeSelection";
            self.warn(source, &format!("{object} reaches no node: it has {lack}"));
        }
        self.contents.objects.push(decoded);
        Ok(())
    }

    pub fn finish(mut self) -> Contents {
        self.contents.warnings.extend(self.warnings);
        if !self.workloads.is_empty() && !self.contents.objects.iter().any(|o| matches!(o, Object::Pod(_))) {
            let counts: Vec<_> =
                self.workloads.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
            let warning = format!("ignored {}: write the pod template as a Pod", counts.join(", "));
            self.contents.warnings.push(warning);
        }
        self.contents
    }
}

/// The same in every run, so that generated claims keep their names.
fn stand_in_uid(pod: &PodKey) -> Uid {
    Uid(pod.to_string().into())
}

/// A fault in what is on offer or in use would bend every answer, so it stops the reading. A fault
/// in a request or class is the error of the pods that depend on it.
fn usable(mut object: Object) -> Result<Object, Fault> {
    match &mut object {
        Object::Slice(slice) => {
            if let Some(fault) = slice.fault.take() {
                return Err(*fault);
            }
            if slice.slice_count < 1 {
                return Err(fault("spec.pool.resourceSliceCount", "is required, and at least 1"));
            }
        }
        Object::Claim(claim) => {
            if let Some(fault) = &claim.unreadable {
                return Err(Fault::clone(fault));
            }
            let owner = claim.owner.iter_mut().map(|owner| (&owner.name, &mut owner.uid));
            let consumers = claim.reserved_for.iter_mut().map(|consumer| (&consumer.name, &mut consumer.uid));
            for (name, uid) in owner.chain(consumers).filter(|(_, uid)| uid.is_empty()) {
                *uid = stand_in_uid(&PodKey::new(claim.key.namespace.clone(), name.clone()));
            }
        }
        _ => {}
    }
    Ok(object)
}
