//! How full the cluster is in the end, and why the rest is free.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    cli::{
        page::{Page, plain},
        world::World,
    },
    fragmentation::{Breakdown, Mix},
    model::{Name, Pod},
};

pub fn of(world: &World, seen: &[Arc<Pod>]) -> BTreeMap<Name, Breakdown> {
    let mix = Mix::learn_in_full(seen.iter(), world.ledger(), world.selectors());
    world
        .snapshot
        .breakdown(&mix)
        .into_iter()
        .map(|(driver, breakdown)| (driver, breakdown.rounded()))
        .collect()
}

pub fn show(page: &mut Page, by_driver: &BTreeMap<Name, Breakdown>) {
    if by_driver.is_empty() {
        return;
    }
    let row = |(driver, sum): (&Name, &Breakdown)| {
        let causes = [
            (sum.too_small, "too small"),
            (sum.short_of_cpu, "short of CPU"),
            (sum.short_of_memory, "short of memory"),
            (sum.unwanted, "not asked for"),
        ];
        let unusable: Vec<_> = causes
            .iter()
            .filter(|(amount, _)| *amount > 0.0)
            .map(|(amount, cause)| format!("{amount} {cause}"))
            .collect();
        let allocated =
            format!("{} of {} ({:.1}%)", sum.allocated, sum.total, 100.0 * sum.allocated / sum.total);
        vec![
            plain(driver),
            plain(allocated),
            plain(sum.usable.to_string()),
            plain(if unusable.is_empty() { "0".into() } else { unusable.join(", ") }),
        ]
    };
    page.heading("Devices");
    page.table(
        1,
        &["DRIVER", "ALLOCATED", "USABLE", "OF NO USE TO THESE PODS"],
        by_driver.iter().map(row).collect(),
    );
}
