//! Which Kubernetes to start, and with what switched on.

use crate::tools::Tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V1_31,
    V1_32,
    V1_33,
    V1_34,
}

impl Release {
    pub fn version(self) -> &'static str {
        match self {
            Self::V1_31 => "1.31.4",
            Self::V1_32 => "1.32.3",
            Self::V1_33 => "1.33.4",
            Self::V1_34 => "1.34.3",
        }
    }

    pub fn tool(self, program: &'static str) -> Tool {
        Tool::kubernetes(program, self.version())
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub release: Release,
    /// The newest version of `resource.k8s.io` that serves claims, if any does.
    pub dra_version: Option<&'static str>,
    /// Feature gates to turn on in every component, beyond those that DRA needs.
    pub gates: Vec<&'static str>,
    /// Whether to record writes for [`crate::ControlPlane::writes`].
    pub audit: bool,
    /// Further flags for the API server. They win over the harness's own.
    pub api_server_flags: Vec<String>,
}

impl Setup {
    /// `release` with its newest DRA API.
    pub fn of(release: Release) -> Self {
        let (dra_version, gates) = match release {
            Release::V1_31 => ("v1alpha3", vec!["DRAControlPlaneController"]),
            Release::V1_32 => ("v1beta1", vec![]),
            Release::V1_33 => ("v1beta2", vec![]),
            Release::V1_34 => ("v1", vec![]),
        };
        Self { release, dra_version: Some(dra_version), gates, audit: false, api_server_flags: Vec::new() }
    }

    /// 1.34 with partitions, shares, device taints, binding conditions and extended resources.
    pub fn all_features() -> Self {
        let gates = vec![
            "DRAPartitionableDevices",
            "DRAConsumableCapacity",
            "DRADeviceTaints",
            "DRADeviceBindingConditions",
            "DRAExtendedResource",
        ];
        Self { gates, ..Self::of(Release::V1_34) }
    }

    #[must_use]
    pub fn audited(self) -> Self {
        Self { audit: true, ..self }
    }

    pub fn feature_gates_flag(&self) -> String {
        let dra = self.dra_version.map(|_| &"DynamicResourceAllocation");
        let gates: Vec<_> = dra.into_iter().chain(&self.gates).map(|gate| format!("{gate}=true")).collect();
        format!("--feature-gates={}", gates.join(","))
    }

    pub(crate) fn runtime_config_flag(&self) -> Option<String> {
        let rules = self.gates.contains(&"DRADeviceTaints").then_some("v1alpha3");
        // 1.33's own components read v1beta1, and its API server never gets ready without it.
        let for_stock = (self.release == Release::V1_33).then_some("v1beta1");
        let versions = self.dra_version.into_iter().chain(rules).chain(self.dra_version.and(for_stock));
        let enabled: Vec<_> = versions.map(|version| format!("resource.k8s.io/{version}=true")).collect();
        (!enabled.is_empty()).then(|| format!("--runtime-config={}", enabled.join(",")))
    }
}
