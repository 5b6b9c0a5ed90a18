//! Says in a line why the best node of a ranking came before the next.

use crate::{
    claims::Needs,
    fragmentation::Waste,
    scheduler::{Candidate, Query, Ranking, Snapshot},
};

/// The sentence, unless no node fits.
pub fn why_best(snapshot: &Snapshot, needs: &Needs, query: Query, ranking: &Ranking) -> Option<String> {
    let [best, next, ..] = &ranking.fits[..] else {
        return ranking.fits.first().map(|only| format!("{} is the only node that fits.", only.node));
    };
    if best.ends_sooner {
        return Some(format!(
            "Of the nodes that pack about equally well, {} is the one whose last end the pod puts off least.",
            best.node
        ));
    }
    if best.is_preferred {
        return Some(format!(
            "Of the nodes that pack equally well, {} meets the pod's preferences best.",
            best.node
        ));
    }
    // Among many equals, the one that lost by its name alone says the least.
    let rival = ranking.fits.iter().find(|other| other.merit() < best.merit());
    let Some(rival) = rival else {
        return Some(format!("{} scores the same as {}, and comes first by name.", best.node, next.node));
    };
    let waste = |candidate: &Candidate| snapshot.added_waste(needs, &candidate.node, query);
    let because = if rival.is_discouraged && !best.is_discouraged {
        "it has no PreferNoSchedule taint that the pod does not tolerate".into()
    } else if best.preference < rival.preference {
        "it serves an earlier firstAvailable alternative".into()
    } else if rival.misaligned && !best.misaligned {
        "the pod's CPUs and devices are in one NUMA zone there".into()
    } else if best.topology - rival.topology > best.load - rival.load {
        format!("its NUMA score is {} against {}", best.topology, rival.topology)
    } else if let Some((own, other)) = waste(best).zip(waste(rival)) {
        less_waste(own, other)
    } else {
        format!("its load score is {} against {}", best.load, rival.load)
    };
    Some(format!("{} comes before {}: {because}.", best.node, rival.node))
}

/// Names the part of the waste in which the best node gains the most.
fn less_waste(own: Waste, other: Waste) -> String {
    let gain = other - own;
    let parts = [
        (
            gain.spread.max(f64::MIN_POSITIVE),
            "it is fuller, which keeps emptier nodes and devices whole".into(),
        ),
        (
            gain.leftovers,
            format!("{:.2} of a device less is left in pieces too small for other pods", gain.leftovers),
        ),
        (gain.starved, "fewer of its free devices are left short of CPU or memory".into()),
        (gain.room, "it keeps more room for the pods that are hard to place".into()),
    ];
    parts.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, text)| text).unwrap_or_default()
}
