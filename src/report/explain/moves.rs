//! Which moves would let a waiting pod start, and whether those pods allow it. It is advice, and needs no flag.

use serde::Serialize;

use crate::{
    claims::Needs,
    model::{NodeName, counted, some_of},
    reconcile::moves_that_help,
    report::{answer::MovedPod, world::World},
    scheduler::{
        Scenario,
        victims::{Move, MoveRules},
    },
};

const NAMED_MOVES: usize = 8;

/// The fewest moves after which the pod fits.
#[derive(Serialize)]
pub struct MoveAdvice {
    pub moves: Vec<AdvisedMove>,
    /// Where the pod would then be.
    pub node: NodeName,
    pub message: String,
}

/// One of those.
#[derive(Serialize)]
pub struct AdvisedMove {
    #[serde(flatten)]
    pub pod: MovedPod,
    /// The pod has the annotation, and is in a namespace where claimant places pods.
    pub allowed: bool,
}

impl MoveAdvice {
    /// Pods that allow it are preferred, even if there are more of them. `pods` has the pod first, and then its group.
    pub fn for_pods(world: &World, pods: &[Needs], node: Option<&NodeName>) -> Option<Self> {
        let scenario = Scenario::new(&world.snapshot, false);
        let rules = world.move_rules();
        let search = |rules| moves_that_help(pods, &scenario, node, rules);
        let found = search(rules).or_else(|| search(MoveRules { needs_consent: false, ..rules }))?;
        let objection = |one: &Move| rules.check(&one.pod, world.ledger()).err();
        let node = found.placed.pods.first()?.node.clone();
        let steps = found.all().map(|one| format!("{} from {} to {}", one.pod.key, one.from, one.to.node));
        let refusing: Vec<_> = found.all().filter_map(|one| Some((&one.pod.key, objection(one)?))).collect();
        let verdict = match &refusing[..] {
            [] if world.settings.moves => "They allow that.".into(),
            [] => "They allow that, and claimant would do it with --moves.".into(),
            [(pod, why)] => format!("But {pod} {why}."),
            [(pod, why), others @ ..] => {
                format!("But {pod} {why}, and {} more do not allow it.", others.len())
            }
        };
        let message = format!(
            "It would fit on {node} after moving {}: {}. {verdict}",
            counted(found.all().count(), "pod"),
            some_of(steps, NAMED_MOVES)
        );
        let advised = |one: &Move| AdvisedMove { pod: MovedPod::of(one), allowed: objection(one).is_none() };
        Some(Self { moves: found.all().map(advised).collect(), node, message })
    }
}
