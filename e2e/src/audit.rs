//! The API server's own record of who wrote what.

use anyhow::Result;
use serde_json::Value;

use crate::process::read_log;
use crate::{ControlPlane, text};

pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ['system:apiserver', admin]}
  - {level: Metadata, verbs: [create, update, patch, delete]}
";

/// One attempt to write, by anyone but the test itself.
#[derive(Clone, Debug)]
pub struct Write {
    pub user: String,
    pub verb: String,
    /// With its subresource, as in `pods/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub status: u64,
}

impl Write {
    pub fn is_claimants(&self) -> bool {
        self.user == "system:serviceaccount:claimant-system:claimant"
    }
}

impl ControlPlane {
    /// Every write so far, in order and without dry runs. It needs an [audited](crate::Setup::audited) setup.
    pub fn writes(&self) -> Result<Vec<Write>> {
        anyhow::ensure!(self.setup().audit, "this control plane keeps no audit log");
        let log = read_log(&self.path("audit.log"));
        // The last line may be half written.
        let lines =
            log.split_inclusive('\n').filter(|line| line.ends_with('\n') && !line.contains("dryRun="));
        lines.map(|line| Ok(write(&serde_json::from_str(line)?))).collect()
    }
}

fn write(event: &Value) -> Write {
    let field = |name: &str| text(&event["objectRef"][name]).to_owned();
    Write {
        user: text(&event["user"]["username"]).to_owned(),
        verb: text(&event["verb"]).to_owned(),
        resource: format!("{}/{}", field("resource"), field("subresource")).trim_end_matches('/').to_owned(),
        namespace: field("namespace"),
        name: field("name"),
        status: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    }
}
