//! Where each kind of object is served.

use crate::model::{Kind, KueueKind, ObjectKey, POD_GROUP_API, POD_GROUP_RESOURCE};

/// A kind of object, with the versions of it that we can read, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub kind: &'static str,
}

/// A [`Source`] at the version that a cluster serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub source: Source,
    pub version: &'static str,
}

/// The API group of claims, slices and classes.
pub const DRA_GROUP: &str = "resource.k8s.io";
/// Later releases serve `v1alpha3` for other kinds only, so each kind is discovered by itself.
pub const DRA_VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1", "v1alpha3"];

/// The events that the commands read and the controller writes.
pub const EVENTS: Source = Source::core("events", "Event");
/// The classes that give a pod from a file its priority.
pub const PRIORITY_CLASSES: Source = Source::v1("scheduling.k8s.io", "priorityclasses", "PriorityClass");
/// The classes that give a pod from a file its overhead, and further tolerations and node labels.
pub const RUNTIME_CLASSES: Source = Source::v1("node.k8s.io", "runtimeclasses", "RuntimeClass");
const STORAGE_GROUP: &str = "storage.k8s.io";
const KUEUE_GROUP: &str = "kueue.x-k8s.io";

impl Source {
    /// A kind of the core API group.
    pub const fn core(plural: &'static str, kind: &'static str) -> Self {
        Self::v1("", plural, kind)
    }

    /// A kind that is read only at `v1`.
    pub const fn v1(group: &'static str, plural: &'static str, kind: &'static str) -> Self {
        Self { group, versions: &["v1"], plural, kind }
    }

    /// The same kind, read at these versions.
    pub const fn at(self, versions: &'static [&'static str]) -> Self {
        Self { versions, ..self }
    }

    /// Where a kind that the ledger keeps is served.
    pub fn of(kind: Kind) -> Self {
        let (group, plural, versions): (_, _, &[_]) = match kind {
            Kind::Pod => ("", "pods", &["v1"]),
            Kind::Node => ("", "nodes", &["v1"]),
            Kind::Namespace => ("", "namespaces", &["v1"]),
            Kind::VolumeClaim => ("", "persistentvolumeclaims", &["v1"]),
            Kind::Volume => ("", "persistentvolumes", &["v1"]),
            Kind::StorageClass => (STORAGE_GROUP, "storageclasses", &["v1"]),
            Kind::CsiDriver => (STORAGE_GROUP, "csidrivers", &["v1"]),
            Kind::CsiNode => (STORAGE_GROUP, "csinodes", &["v1"]),
            Kind::StorageCapacity => (STORAGE_GROUP, "csistoragecapacities", &["v1"]),
            Kind::VolumeAttachment => (STORAGE_GROUP, "volumeattachments", &["v1"]),
            Kind::Claim => (DRA_GROUP, "resourceclaims", DRA_VERSIONS),
            Kind::Template => (DRA_GROUP, "resourceclaimtemplates", DRA_VERSIONS),
            Kind::Slice => (DRA_GROUP, "resourceslices", DRA_VERSIONS),
            Kind::Class => (DRA_GROUP, "deviceclasses", DRA_VERSIONS),
            Kind::TaintRule => (DRA_GROUP, "devicetaintrules", &["v1", "v1beta2", "v1alpha3"]),
            Kind::Context => (DRA_GROUP, "podschedulingcontexts", &["v1alpha3"]),
            Kind::PodGroup => (POD_GROUP_API, POD_GROUP_RESOURCE, &["v1beta1", "v1alpha3", "v1alpha2"]),
            Kind::DisruptionBudget => ("policy", "poddisruptionbudgets", &["v1"]),
            Kind::Workload(kind) => return kind.source(),
            Kind::Quota => ("", "resourcequotas", &["v1"]),
            Kind::Kueue(KueueKind::AdmissionCheck) => (KUEUE_GROUP, "admissionchecks", &["v1beta2"]),
            Kind::Kueue(KueueKind::ResourceFlavor) => (KUEUE_GROUP, "resourceflavors", &["v1beta2"]),
            Kind::Kueue(KueueKind::Workload) => (KUEUE_GROUP, "workloads", &["v1beta2"]),
            Kind::Topology => ("topology.node.k8s.io", "noderesourcetopologies", &["v1alpha2"]),
        };
        Self { group, versions, plural, kind: kind.name() }
    }

    /// At each version, best first.
    pub fn candidates(self) -> impl Iterator<Item = Resource> {
        self.versions.iter().map(move |version| Resource { source: self, version })
    }

    /// At the best version, for a kind that every cluster serves so.
    pub fn stable(self) -> Resource {
        Resource { source: self, version: self.versions.first().unwrap_or(&"v1") }
    }
}

impl Resource {
    /// As in an object's `apiVersion` field.
    pub fn api_version(&self) -> String {
        match self.source.group {
            "" => self.version.into(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The path of the version's discovery document.
    pub fn root(&self) -> String {
        format!("/{}/{}", if self.source.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    /// The path of the objects in one namespace, or in all.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let scope = namespace.map(|namespace| format!("/namespaces/{}", escape(namespace)));
        format!("{}{}/{}", self.root(), scope.unwrap_or_default(), self.source.plural)
    }

    /// The path of one object.
    pub fn object(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }

    /// The most entries that `reservedFor` takes, if this is where claims are served.
    pub fn max_consumers(&self) -> usize {
        if self.version == "v1alpha3" { 32 } else { 256 }
    }
}

/// Text as one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The version at which each kind is read and written.
#[derive(Clone, Debug, Default)]
pub struct Apis(std::collections::BTreeMap<Kind, Resource>);

impl Apis {
    /// Notes where a kind has been discovered.
    pub fn set(&mut self, kind: Kind, resource: Resource) {
        self.0.insert(kind, resource);
    }

    /// The path of one object.
    pub fn path(&self, key: &ObjectKey) -> String {
        let (namespace, name) = key.path();
        self.of(key.kind()).object(namespace, name)
    }

    /// Where a kind was discovered, or else its best version.
    pub fn of(&self, kind: Kind) -> Resource {
        self.0.get(&kind).copied().unwrap_or_else(|| Source::of(kind).stable())
    }
}
