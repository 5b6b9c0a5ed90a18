//! Sends a workload's pods through the scoring, one by one. A pod that fits nowhere is refused.

use std::collections::BTreeMap;

use claimant::model::{Object, ObjectKey};
use fastrand::Rng;
use serde_json::json;

use crate::{
    workloads::{Shape, Workload},
    world::{World, claiming, pod},
};

/// Where no pod leaves, they come until they ask for so much of the GPUs.
const DEMAND: f64 = 1.3;
/// Where pods leave, they would keep so much busy if all were placed, and the cluster turns over so often.
const LOAD: f64 = 1.05;
const TURNOVERS: usize = 5;

/// How the pods come and go. Only those that are `Leaving` ever leave.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrivals {
    Random,
    Leaving,
    /// Those that take no more GPUs than the mean come before the others.
    SmallFirst,
    LargeFirst,
    OneShape,
    /// Pods of one shape ask for half of the GPUs, and then each pod asks for a whole node.
    OneShapeThenWholeNodes,
}

impl Arrivals {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Random, ""),
        (Self::Leaving, ", leaving"),
        (Self::SmallFirst, ", small first"),
        (Self::LargeFirst, ", large first"),
        (Self::OneShape, ", one shape"),
        (Self::OneShapeThenWholeNodes, ", one shape, then whole nodes"),
    ];

    /// Each pod in turn, with how many arrivals it stays for if pods leave.
    fn pods<'a>(self, workload: &'a Workload, rng: &mut Rng) -> Vec<(&'a Shape, usize)> {
        let mean = workload.shapes.iter().map(|shape| shape.gpus).sum::<f64>() / workload.shapes.len() as f64;
        let life = (LOAD * workload.gpus / mean) as usize;
        let count =
            if self == Self::Leaving { TURNOVERS * life } else { (DEMAND * workload.gpus / mean) as usize };
        let draw = |_| (&workload.shapes[rng.usize(..workload.shapes.len())], rng.usize(1..=2 * life));
        let mut pods: Vec<_> = (0..count).map(draw).collect();
        let alike = |shape: &'a Shape, demand: f64| {
            vec![(shape, life); (demand * workload.gpus / shape.gpus) as usize]
        };
        let first = &workload.shapes[0];
        match self {
            Self::Random | Self::Leaving => {}
            Self::SmallFirst => pods.sort_by_key(|(shape, _)| shape.gpus > mean),
            Self::LargeFirst => pods.sort_by_key(|(shape, _)| shape.gpus <= mean),
            Self::OneShape => pods = alike(first, DEMAND),
            Self::OneShapeThenWholeNodes => {
                pods = [alike(first, 0.5), alike(&workload.whole_node, DEMAND - 0.5)].concat()
            }
        }
        pods
    }
}

/// The percentage of the GPUs that is at work: in the end, or where pods leave, on average over the second half.
pub fn replay(workload: &Workload, strategy: &str, arrivals: Arrivals, rng: &mut Rng) -> f64 {
    let mut world = World::new(&format!("scoring: {{{strategy}}}"));
    workload.objects.iter().for_each(|object| _ = world.add(object.clone()));
    let leave = arrivals == Arrivals::Leaving;
    let mut departures = BTreeMap::<_, (Vec<ObjectKey>, f64)>::new();
    let mut busy = 0.0;
    let mut samples = Vec::new();
    for (now, (shape, life)) in arrivals.pods(workload, rng).into_iter().enumerate() {
        while let Some(due) = departures.first_entry().filter(|due| leave && *due.key() <= (now, usize::MAX))
        {
            let (keys, gpus) = due.remove();
            keys.iter().for_each(|key| world.ledger.delete(key));
            busy -= gpus;
        }
        let requests =
            json!({"cpu": format!("{}m", shape.millicores), "memory": format!("{}Mi", shape.mebibytes)});
        let spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
        let spec = shape.template.as_ref().map_or(spec.clone(), |template| claiming(template, spec));
        if let Some(stored) = world.run(&pod(&format!("p{now}"), spec)) {
            departures.insert((now + life, now), (stored.iter().map(Object::key).collect(), shape.gpus));
            busy += shape.gpus;
        }
        samples.push(100.0 * busy / workload.gpus);
    }
    let counted = &samples[if leave { samples.len() / 2 } else { samples.len() - 1 }..];
    counted.iter().sum::<f64>() / counted.len() as f64
}
