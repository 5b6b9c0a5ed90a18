//! Does for an object from a file what an API server would: sorts, completes and checks it.

mod stored;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use serde_json::Value;
use strum::IntoEnumIterator;

use super::{
    Contents, InputError,
    compute_domains::{COMPUTE_DOMAINS, ComputeDomains},
    document::{self, Item},
    locate::locate,
    priorities::Priorities,
    runtime_classes::RuntimeClasses,
    schema,
    source::InputFile,
    spelling,
    workloads::{TrainJobs, Workload, Workloads, is_workload, run_of, stand_in_uid},
};
use crate::{
    model::{
        Claim, ClaimKey, Fault, Kind, Name, Object, ObjectKey, PodGroup, PodKey, RuntimeClassUse, Slice,
        Template, WorkloadKind, WorkloadSpec, digest,
    },
    wire::{
        self, Controller, DRA_GROUP, DRA_VERSIONS, Detail, PodDetails, RUNTIME_CLASSES, TRAINING_RUNTIMES,
        TrainJob,
    },
};

const MAX_QUOTED_BYTES: usize = 80;
/// Finding a fault's line reads its file again.
const MAX_LOCATED_FAULTS: usize = 8;

/// The objects read so far. A cluster's may be added after those of the files.
#[derive(Default)]
pub struct Intake {
    namespace: Name,
    contents: Contents,
    /// By kind and name, each object's digest and file.
    seen: HashMap<String, (u64, Name)>,
    hasher: RandomState,
    workloads: Workloads,
    train_jobs: TrainJobs,
    compute_domains: ComputeDomains,
    /// The workloads that we make no pods from, each with its file and the cause.
    not_understood: Vec<(Controller, Name, String)>,
    warnings: BTreeSet<String>,
    /// Of claims, templates and classes. Each is the error of the pods that depend on it.
    request_faults: Vec<InputError>,
    priorities: Priorities,
    /// The pods that state no priority, by their position in `contents`, each with its PriorityClass.
    without_priority: Vec<(usize, Name)>,
    runtime_classes: RuntimeClasses,
    /// The pods that no API server has admitted and that name a RuntimeClass, by position, each with its file.
    with_runtime_class: Vec<(usize, RuntimeClassUse, Name)>,
    /// By their positions in `contents`.
    unallocated_claims: HashMap<ClaimKey, usize>,
}

impl Intake {
    pub(super) fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// Takes the objects of one file, and returns how many there are.
    pub(super) fn take_all(&mut self, source: &InputFile, text: &str) -> Result<usize, InputError> {
        let items = document::items(&source.name, text)?;
        let count = items.len();
        items.into_iter().try_for_each(|item| self.take(source, text, item)).map(|()| count)
    }

    fn take(&mut self, source: &InputFile, text: &str, item: Item) -> Result<(), InputError> {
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
        if self.contents.extras.take(&item.kind, &item.json).map_err(|fault| refuse(&item.kind, fault))? {
            return Ok(());
        }
        let tree = || wire::parse::<Value>(&item.json, "").map_err(|fault| refuse(&item.kind, fault));
        if item.kind == "Event" && item.api_version == "v1" {
            let mut tree = tree()?;
            self.complete(&item.kind, true, &mut tree);
            self.contents.extras.details.add(&item.kind, &tree);
            return Ok(());
        }
        if item.kind == "PriorityClass" {
            self.priorities.add(wire::parse(&item.json, "").map_err(|fault| refuse(&item.kind, fault))?);
            return Ok(());
        }
        if item.kind == RUNTIME_CLASSES.kind {
            let mut tree = tree()?;
            let object = self.complete(&item.kind, false, &mut tree);
            let class = check_unless_stored(&item.kind, &tree, "").and_then(|()| wire::parse(&item.json, ""));
            self.runtime_classes.add(class.map_err(|fault| refuse(&object, fault))?);
            return Ok(());
        }
        if let Some(kind) = workload_kind(&item).map_err(|fault| refuse("", fault))? {
            let mut tree = tree()?;
            let object = self.complete(kind.name(), true, &mut tree);
            let admitted = self.admit_workload(kind, &item.api_version, &object, tree, source);
            return admitted.map_err(|fault| refuse(&object, fault));
        }
        let mut supporting = TRAINING_RUNTIMES.into_iter().chain([COMPUTE_DOMAINS]);
        if let Some(known) = supporting.find(|known| known.kind == item.kind && item.may_be_in(known.group)) {
            let mut tree = tree()?;
            let object = self.complete(known.kind, known != TRAINING_RUNTIMES[0], &mut tree);
            return self
                .admit_supporting(known.kind, &object, tree, source)
                .map_err(|fault| refuse(&object, fault));
        }
        let Some(known) = self.classify(source, &item).map_err(|fault| refuse("", fault))? else {
            return Ok(());
        };
        let mut tree = tree()?;
        let version = item.api_version.rsplit('/').next().unwrap_or_default();
        let is_namespaced = ObjectKey::new(known, "", "").path().0.is_some();
        let object = self.complete(known.name(), is_namespaced, &mut tree);
        let verdict = check_unless_stored(known.name(), &tree, version);
        match self.admit(known, &object, &tree, verdict, source).map_err(|fault| refuse(&object, fault))? {
            Some(fault) if is_stored(&tree) || self.request_faults.len() >= MAX_LOCATED_FAULTS => {
                self.warn(source, &format!("{object}: {fault}"))
            }
            Some(fault) => self.request_faults.push(refuse(&object, fault)),
            None => {}
        }
        Ok(())
    }

    pub(super) fn warn(&mut self, source: &InputFile, warning: &str) {
        self.warnings.insert(format!("{}: {warning}", source.name));
    }

    fn classify(&mut self, source: &InputFile, item: &Item) -> Result<Option<Kind>, Fault> {
        let Item { kind, api_version, .. } = item;
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let is_in_group = |known: &Kind| api_version.is_empty() || wire::Source::of(*known).group == group;
        let mut ours = Kind::FOR_ANSWERING.into_iter().chain(Kind::FOR_QUEUEING).filter(is_in_group);
        refuse_misspelt(kind, ours.clone().map(Kind::name))?;
        if !kind.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-') {
            return Err(Fault::new(
                "kind",
                format!("{kind:?} is not a kind, which has only ASCII letters and digits"),
            ));
        }
        match ours.find(|known| known.name() == kind) {
            Some(_) if group == DRA_GROUP && !DRA_VERSIONS.contains(&version) => {
                let cause =
                    format!("{api_version:?} is not supported; use one of {}", DRA_VERSIONS.join(", "));
                return Err(Fault::new("apiVersion", cause));
            }
            Some(known) => return Ok(Some(known)),
            None if kind.is_empty() && api_version.is_empty() && source.incidental => {
                self.warn(source, "ignored a document that has no kind");
            }
            None if kind.is_empty() => {
                return Err(Fault::new("kind", "is required, or this is not a Kubernetes object"));
            }
            None if group == DRA_GROUP
                || Kind::FOR_ANSWERING
                    .into_iter()
                    .any(|known| known != Kind::PodGroup && known.name() == kind) =>
            {
                self.warn(source, &format!("ignored kind {kind} of apiVersion {api_version}"));
            }
            None => {
                let mut tree = serde_json::from_str(&item.json).unwrap_or_default();
                if is_workload(kind, &tree) {
                    self.complete(kind, true, &mut tree);
                    let cause = format!(
                        "claimant does not know this kind of {api_version:?}. Write its pods as Pods or Jobs"
                    );
                    self.not_understood.push((Controller::named(kind, &tree), source.name.clone(), cause));
                }
            }
        }
        Ok(None)
    }

    /// Fills in what a server would set, and gives the object's kind and name.
    fn complete(&self, kind: &str, is_namespaced: bool, tree: &mut Value) -> String {
        if let Value::Object(fields) = tree {
            fields.retain(|key, _| key != "kind" && key != "apiVersion");
        }
        let Some(Value::Object(metadata)) = tree.get_mut("metadata") else { return kind.into() };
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
        if name.is_empty() || !is_namespaced {
            return format!("{kind} {name}").trim_end().into();
        }
        let namespace = text_or("namespace", &self.namespace);
        if kind == Kind::Pod.name() {
            text_or("uid", &stand_in_uid(&PodKey::new(&namespace, &name)));
        }
        format!("{kind} {namespace}/{name}")
    }

    fn is_repeated(&mut self, object: &str, tree: &Value, source: &InputFile) -> Result<bool, Fault> {
        let digest = self.hasher.hash_one(tree);
        match self.seen.insert(object.into(), (digest, source.name.clone())) {
            Some((earlier, file)) if earlier != digest => {
                Err(Fault::new("metadata.name", format!("a different object in {file} has the same name")))
            }
            earlier => Ok(earlier.is_some()),
        }
    }

    fn admit_workload(
        &mut self,
        kind: WorkloadKind,
        api_version: &str,
        object: &str,
        mut tree: Value,
        source: &InputFile,
    ) -> Result<(), Fault> {
        if self.is_repeated(object, &tree, source)? {
            return Ok(());
        }
        check_unless_stored(kind.name(), &tree, "")?;
        // An MPIJob's version says which controller makes its pods.
        tree["apiVersion"] = api_version.into();
        let workload = self.read_workload(kind, &tree)?;
        if kind == WorkloadKind::TrainJob && !workload.is_at_rest {
            self.train_jobs.jobs.push((workload.id.clone(), TrainJob::read(&tree)?, source.name.clone()));
        }
        self.workloads.add(workload, &source.name, self.contents.objects.len());
        Ok(())
    }

    /// Also keeps what the ledger and `explain` need of it.
    fn read_workload(&mut self, kind: WorkloadKind, tree: &Value) -> Result<Workload, Fault> {
        let mut workload = Workload::read(kind, tree, is_stored(tree))?;
        // A dump stands for the cluster as it was, and so for no pod that the cluster lacked.
        workload.is_at_rest |= is_stored(tree) && self.contents.extras.header.is_some();
        if Kind::FOR_GROUPS.contains(&Kind::Workload(kind)) {
            self.keep_state(kind, tree);
        }
        if kind == WorkloadKind::CronJob && !workload.is_at_rest {
            let Controller { namespace, name, .. } = run_of(&workload.id);
            let run = serde_json::json!({"metadata": {"namespace": namespace, "name": name}, "spec": tree["spec"]["jobTemplate"]["spec"]});
            self.keep_state(WorkloadKind::Job, &run);
        }
        self.contents.extras.details.add(kind.name(), tree);
        Ok(workload)
    }

    /// Its spec has been checked, and a status that cannot be read says nothing.
    fn keep_state(&mut self, kind: WorkloadKind, tree: &Value) {
        self.contents.objects.extend(wire::decode(Kind::Workload(kind), &tree.to_string(), Detail::Scoring));
    }

    /// Takes a ComputeDomain, or a TrainJob's runtime.
    fn admit_supporting(
        &mut self,
        kind: &str,
        object: &str,
        tree: Value,
        source: &InputFile,
    ) -> Result<(), Fault> {
        if self.is_repeated(object, &tree, source)? {
            return Ok(());
        }
        check_unless_stored(kind, &tree, "")?;
        if kind == COMPUTE_DOMAINS.kind {
            return self.compute_domains.add(&tree);
        }
        if !is_stored(&tree) {
            let job_set =
                serde_json::json!({"metadata": tree["metadata"], "spec": tree["spec"]["template"]["spec"]});
            WorkloadSpec::read(WorkloadKind::JobSet, &job_set)
                .map_err(|fault| fault.within("spec.template"))?;
        }
        self.train_jobs.add_runtime(kind, tree);
        Ok(())
    }

    /// Has each TrainJob stand for its JobSet, unless the input has that too.
    fn resolve_train_jobs(&mut self) -> Result<(), InputError> {
        for (id, job, file) in std::mem::take(&mut self.train_jobs.jobs) {
            match self.train_jobs.job_set(&id, &job) {
                _ if self
                    .seen
                    .contains_key(&id.beside(WorkloadKind::JobSet, id.name.clone()).to_string()) => {}
                Ok(job_set) => {
                    let refuse =
                        |fault| InputError::new(&file, None, format!("{id}: in its JobSet, {fault}"));
                    let workload = self.read_workload(WorkloadKind::JobSet, &job_set).map_err(refuse)?;
                    self.workloads.replace_owner(workload);
                }
                Err(cause) => self.not_understood.push((id, file, cause)),
            }
        }
        Ok(())
    }

    /// `verdict` is what the schema says of the object. Returns a fault that it is kept with.
    fn admit(
        &mut self,
        known: Kind,
        object: &str,
        tree: &Value,
        verdict: Result<(), Fault>,
        source: &InputFile,
    ) -> Result<Option<Fault>, Fault> {
        if self.is_repeated(object, tree, source)? {
            return Ok(None);
        }
        let json = tree.to_string();
        let decoded = wire::decode(known, &json, Detail::Scoring);
        let mut decoded = decoded.map_err(|error| verdict.clone().err().unwrap_or(error.fault))?;
        let fault = keep_or_refuse(&mut decoded, verdict, is_stored(tree))?;
        match &mut decoded {
            Object::Claim(claim) => {
                give_stand_in_uids(claim);
                if claim.allocation.is_none() {
                    self.unallocated_claims.insert(claim.key.clone(), self.contents.objects.len());
                }
            }
            Object::Pod(pod) => {
                let position = self.contents.objects.len();
                let details = PodDetails::of(&json);
                self.workloads.note_pod(position, details.controller.clone());
                self.contents.extras.details.pods.insert(pod.key.clone(), details);
                let runtime_class = RuntimeClassUse::of(&tree["spec"]).filter(|_| !is_stored(tree));
                self.with_runtime_class
                    .extend(runtime_class.map(|used| (position, used, source.name.clone())));
                if tree["spec"]["priority"].is_null() {
                    let class = tree["spec"]["priorityClassName"].as_str().unwrap_or_default();
                    self.without_priority.push((position, class.into()));
                }
            }
            Object::PodGroup(PodGroup { priority: None, .. }) => {
                let class = tree["spec"]["priorityClassName"].as_str();
                self.without_priority.extend(class.map(|class| (self.contents.objects.len(), class.into())));
            }
            _ => {}
        }
        self.contents.objects.push(decoded);
        Ok(fault)
    }

    /// Gives pods their priorities and what their RuntimeClasses add, and works out the pods that workloads lack.
    pub fn finish(mut self) -> Result<Contents, InputError> {
        self.resolve_train_jobs()?;
        self.compute_domains.add_templates(&mut self.contents.objects);
        for (position, class) in &self.without_priority {
            let priority = self.priorities.of(class, &mut self.warnings);
            match self.contents.objects.get_mut(*position) {
                Some(Object::Pod(pod)) => {
                    pod.priority = priority.value;
                    pod.never_preempts |= priority.never_preempts;
                }
                Some(Object::PodGroup(group)) => {
                    group.priority = Some(priority.value);
                    group.never_preempts |= priority.never_preempts;
                }
                _ => {}
            }
        }
        for (position, used, file) in &self.with_runtime_class {
            if let Some(Object::Pod(pod)) = self.contents.objects.get_mut(*position) {
                let admitted = self.runtime_classes.admit(pod, used, &mut self.warnings);
                admitted.map_err(|fault| {
                    InputError::new(file, None, format!("Pod {}: {}", pod.key, fault.within("spec")))
                })?;
            }
        }
        self.contents.expansions = self.workloads.expand(
            &mut self.contents.objects,
            &self.priorities,
            &self.runtime_classes,
            &mut self.warnings,
        )?;
        // Without a pod to report it, a fault would end in success.
        if !self.request_faults.is_empty() && !self.contents.has_pods() {
            return Err(self.request_faults.remove(0));
        }
        // What a workload has made already stands for it.
        let owners: HashSet<_> = self.workloads.owners().collect();
        let unknown = self.not_understood.iter().filter(|(id, ..)| !owners.contains(id));
        self.contents.not_understood = unknown
            .map(|(id, file, cause)| format!("{file}: the pods of {id} are left out, since {cause}"))
            .collect();
        let faults = self.request_faults.iter().map(ToString::to_string);
        self.contents.warnings.extend(faults.chain(self.warnings));
        Ok(self.contents)
    }
}

/// Other API groups have kinds of the same names, such as Volcano's Job.
fn workload_kind(item: &Item) -> Result<Option<WorkloadKind>, Fault> {
    let kind = &item.kind;
    let mut ours = WorkloadKind::iter().filter(|known| item.may_be_in(known.source().group));
    refuse_misspelt(kind, ours.clone().map(WorkloadKind::name))?;
    Ok(ours.find(|known| known.name() == kind))
}

fn refuse_misspelt<'a>(kind: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<(), Fault> {
    let refuse = |meant| Err(Fault::new("kind", format!("unknown kind {kind:?}; did you mean {meant}?")));
    spelling::intended(kind, known).map_or(Ok(()), refuse)
}

/// Such an object has passed a server, which may be newer than we are.
fn is_stored(tree: &Value) -> bool {
    tree["metadata"]["resourceVersion"].as_str().is_some_and(|version| !version.is_empty())
}

fn check_unless_stored(kind: &str, tree: &Value, version: &str) -> Result<(), Fault> {
    if is_stored(tree) { Ok(()) } else { schema::check(kind, tree, version) }
}

/// A fault in what is on offer or in use would bend every answer, so it stops the reading, unless the
/// controller would have to live with it too. A fault in a request or class stays with the object.
fn keep_or_refuse(
    object: &mut Object,
    verdict: Result<(), Fault>,
    is_stored: bool,
) -> Result<Option<Fault>, Fault> {
    let refused = verdict.err();
    let is_request = |fault: &Fault| fault.field.starts_with("spec");
    let unless_stored = |fault: &Fault| if is_stored { Ok(Some(fault.clone())) } else { Err(fault.clone()) };
    match (object, refused) {
        (Object::Claim(Claim { unreadable: Some(fault), .. }), _) => unless_stored(fault),
        (Object::Claim(Claim { spec, .. }) | Object::Template(Template { spec, .. }), refused)
            if refused.as_ref().is_none_or(is_request) =>
        {
            if let Some(fault) = refused {
                *spec = Err(fault.into());
            }
            Ok(spec.as_ref().err().map(|fault| Fault::clone(fault)))
        }
        (Object::Class(class), refused) if refused.as_ref().is_none_or(is_request) => {
            class.fault = refused.or(class.fault.take());
            Ok(class.fault.clone())
        }
        (_, Some(fault)) => Err(fault),
        (Object::Slice(Slice { fault: Some(fault), .. }), None) => unless_stored(fault),
        (Object::Slice(slice), None) if slice.slice_count < 1 => {
            Err(Fault::new("spec.pool.resourceSliceCount", "is required, and at least 1"))
        }
        _ => Ok(None),
    }
}

fn give_stand_in_uids(claim: &mut Claim) {
    let owner = claim.owner.iter_mut().map(|owner| (&owner.name, &mut owner.uid));
    let consumers = claim.reserved_for.iter_mut().map(|consumer| (&consumer.name, &mut consumer.uid));
    for (name, uid) in owner.chain(consumers).filter(|(_, uid)| uid.is_empty()) {
        *uid = stand_in_uid(&PodKey::new(claim.key.namespace.clone(), name.clone()));
    }
}
