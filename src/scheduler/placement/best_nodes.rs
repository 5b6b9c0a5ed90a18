//! Chooses the pods' nodes, and their devices there.

use super::{Assignment, Obstacle, Placed, groups::group_rules};
use crate::{
    claims::Needs,
    scheduler::{Candidate, GroupPlacement, Query, Ranking, Snapshot, Unplaced},
};

pub(super) fn place(pods: &[Needs], snapshot: &Snapshot, query: Query) -> Result<Placed, Obstacle> {
    let rules = group_rules(pods, snapshot.ledger(), query.topology)
        .map_err(|(pod, cause)| Obstacle::Group { pod, cause })?;
    if let [needs] = pods
        && rules.topology.labels().next().is_none()
    {
        return place_one(needs, snapshot, query);
    }
    let GroupPlacement { nodes, grants, score } =
        snapshot.place_group(pods, &rules, query).map_err(|unplaced| match unplaced {
            Unplaced::Impossible(shortage) => Obstacle::NoRoom(shortage),
            Unplaced::Undecided => Obstacle::Stopped,
        })?;
    let assignment = |(fit, grants): (Candidate, _)| Assignment {
        node: fit.node.clone(),
        zone: fit.zone,
        grants,
        ranking: Ranking { fits: vec![fit], refused: Vec::new() },
    };
    Ok(Placed { pods: nodes.into_iter().zip(grants).map(assignment).collect(), score: Some(score) })
}

fn place_one(needs: &Needs, snapshot: &Snapshot, query: Query) -> Result<Placed, Obstacle> {
    let mut ranking = snapshot.rank(needs, query);
    let Some(Candidate { node, zone, load, .. }) = ranking.fits.first().cloned() else {
        snapshot.diagnose(needs, query, &mut ranking);
        if query.tries_tainted_nodes {
            snapshot.note_tainted_node(needs, query, &mut ranking);
        }
        return Err(Obstacle::NoNode(ranking));
    };
    let grants = snapshot.grants(needs, &node, zone, query.binding).map_err(|misfit| Obstacle::Devices {
        pods: vec![0],
        node: node.clone(),
        misfit,
    })?;
    Ok(Placed { pods: vec![Assignment { node, zone, grants, ranking }], score: Some(load) })
}
