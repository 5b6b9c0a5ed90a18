//! The settings that bear on an answer. The leader publishes its own on the Lease, so that the commands can say
//! what that controller will do.
//!
//! Every field may be missing and unknown ones are passed over, since the command and the leader may be of
//! different releases.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    allocator::Placement,
    ledger::Ledger,
    model::{ExtendedResources, Name, Requirement},
    reconcile::{PlacingSettings, SavingSettings, Settings},
    scheduler::{Config, ConfigError},
    wire,
};

/// As the manifests have it.
const USUAL_SAVE_UP_AFTER: Duration = Duration::from_secs(600);
/// The Lease is written every two seconds, so it has to stay small.
const MAX_BYTES: usize = 16 << 10;
/// What is published in place of larger settings, and what is said of them.
pub const TOO_LARGE: &str = "the settings are larger than the limit of 16 KiB";

/// The flags of `claimant run` that change where a pod goes or what it gets. The default is that of the flags.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, expecting = "a mapping")]
pub struct AnswerSettings {
    /// How nodes are scored. [`Self::set_config`] sets it.
    #[serde(skip)]
    pub config: Config,
    /// The `--config` file as JSON, or null.
    #[serde(rename = "config")]
    config_file: Value,
    pub placement: Placement,
    pub node_selector: Vec<Requirement>,
    /// Only the pools of selected nodes with the taint `claimant/serve` are used.
    pub dedicated_nodes_only: bool,
    pub ignore_node_taints: bool,
    pub extended_resources: ExtendedResources,
    /// None without `--pod-webhooks`.
    pub dra_schedulers: Option<Vec<Name>>,
    pub preemption: bool,
    pub moves: bool,
    pub min_run_time: Duration,
    /// None without `--save-up-after`.
    pub saving: Option<SavingSettings>,
}

impl AnswerSettings {
    /// For a leader that has published none: the defaults, but with saving up if some pod does that.
    pub fn shown_by(ledger: &Ledger) -> Self {
        let saving = ledger.savers().next().map(|_| SavingSettings::after(USUAL_SAVE_UP_AFTER));
        Self { saving, ..Self::default() }
    }

    /// The controller's settings with these, and with the default of every other flag. Its placeholders are in `namespace`.
    pub fn for_controller(&self, namespace: &str) -> Settings {
        Settings {
            preemption: self.preemption,
            moves: self.moves,
            min_run_time: self.min_run_time,
            saving: self.saving,
            namespace: namespace.into(),
            config: self.config.clone(),
            placement: self.placement,
            node_selector: self.node_selector.clone(),
            dedicated_nodes_only: self.dedicated_nodes_only,
            ignore_node_taints: self.ignore_node_taints,
            extended_resources: self.extended_resources.clone(),
            placing: self.dra_schedulers.clone().map(PlacingSettings::with_defaults),
            ..Settings::default()
        }
    }

    /// Takes the text of a `--config` file, unless it has a mistake.
    pub fn set_config(&mut self, text: &str) -> Result<(), ConfigError> {
        self.config = Config::parse(text)?;
        self.config_file = serde_saphyr::from_str(text).unwrap_or_default();
        Ok(())
    }

    /// The value of the Lease's annotation: JSON, or else [`TOO_LARGE`].
    pub fn to_annotation(&self) -> String {
        serde_json::to_string(self).ok().filter(|json| json.len() <= MAX_BYTES).unwrap_or(TOO_LARGE.into())
    }

    /// Reads the value of the Lease's annotation, or says what is wrong with it.
    pub fn from_annotation(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text == TOO_LARGE {
            return Err(TOO_LARGE.into());
        }
        let mut settings: Self = wire::parse(text, "settings").map_err(|fault| fault.to_string())?;
        let file = settings.config_file.to_string();
        settings.set_config(&file).map_err(|error| format!("settings.config: {error}"))?;
        Ok(settings)
    }
}
