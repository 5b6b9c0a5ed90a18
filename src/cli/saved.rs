//! Devices that are saved for a waiting pod: in the way of every other, and not in its own.

use super::{lister::USUAL_NAMESPACE, status::installation::Leader, world::World};
use crate::{guard::Registration, model::Object};

/// Has the ledger take the placeholders in claimant's namespace for what they are, as the controller's does.
pub fn recognize_placeholders(world: &mut World) {
    let placeholders: Vec<_> =
        world.ledger().claims().filter(|claim| claim.placeholder().is_some()).cloned().collect();
    if placeholders.is_empty() {
        return;
    }
    let registration = Registration::of(&world.extras.guard);
    let leader = Leader::of(&world.extras, &registration);
    let home = registration.namespace.as_deref().or(leader.namespace.as_deref()).unwrap_or(USUAL_NAMESPACE);
    let mut ledger = world.ledger().clone();
    let objects: Vec<_> = placeholders.iter().map(|claim| Object::Claim(claim.as_ref().clone())).collect();
    objects.iter().for_each(|object| ledger.delete(&object.key()));
    ledger.set_own_namespace(home.into());
    objects.into_iter().for_each(|object| ledger.apply(object));
    ledger.take_effects();
    world.snapshot.update(ledger);
}
