//! What is said of a group that fits nowhere.

use super::{Ranking, Refusal, RefusalReason};

/// Why a group fits nowhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    /// A pod that finds no node in the best area, once others of the group are placed there.
    pub pod: usize,
    /// Why not, for each node of that area.
    pub ranking: Ranking,
    /// How many of the group's pods are placed before it.
    pub(super) placed: usize,
    /// What the group needs, and what the best area has.
    pub(super) need: String,
    /// Names a node with which the group would fit, but for its taints or cordon.
    pub(super) tainted_node: Option<String>,
    /// Names only pods of the group's namespace.
    pub(super) holders: Option<String>,
}

impl Shortage {
    /// One reason and one line for the whole group.
    pub fn summary(&self) -> Refusal {
        let closest = self.ranking.summary();
        let is_about_devices = matches!(closest.reason, RefusalReason::Devices(..));
        // What it says is in use may be in use by those pods.
        let detail = match self.placed {
            0 => closest.message().to_owned(),
            count => format!("With {count} of its pods placed: {}", closest.message()),
        };
        let detail = Some(detail.as_str()).filter(|_| self.holders.is_none() || !is_about_devices);
        let sentences: Vec<_> =
            [Some(self.need.as_str()), self.tainted_node.as_deref(), self.holders.as_deref(), detail]
                .into_iter()
                .flatten()
                .collect();
        Refusal::new(closest.reason, sentences.join(" "))
    }

    /// Leaves out whatever could name other claims or their pods.
    pub fn hide_holders(&mut self) {
        self.holders = None;
        self.ranking.hide_holders();
    }
}
