//! Sends a workload's pods through the scoring, one by one. A pod that fits nowhere is refused.

use std::collections::BTreeMap;

use claimant::model::{Object, ObjectKey};
use fastrand::Rng;
use serde_json::json;

use crate::{
    workloads::Workload,
    world::{World, claiming, pod},
};

/// Where no pod leaves, they come until they ask for so much of the GPUs.
const DEMAND: f64 = 1.3;
/// Where pods leave, they would keep so much busy if all were placed, and the cluster turns over so often.
const LOAD: f64 = 1.05;
const TURNOVERS: usize = 5;

/// The percentage of the GPUs that is at work: in the end, or where pods leave, on average over the second half.
pub fn replay(workload: &Workload, strategy: &str, leave: bool, rng: &mut Rng) -> f64 {
    let mut world = World::new(&format!("scoring: {{{strategy}}}"));
    workload.objects.iter().for_each(|object| _ = world.add(object.clone()));
    let mean = workload.shapes.iter().map(|shape| shape.gpus).sum::<f64>() / workload.shapes.len() as f64;
    let life = (LOAD * workload.gpus / mean) as usize;
    let arrivals = if leave { TURNOVERS * life } else { (DEMAND * workload.gpus / mean) as usize };
    let mut departures = BTreeMap::<_, (Vec<ObjectKey>, f64)>::new();
    let mut busy = 0.0;
    let mut samples = Vec::new();
    for now in 0..arrivals {
        while let Some(due) = departures.first_entry().filter(|due| leave && *due.key() <= (now, usize::MAX))
        {
            let (keys, gpus) = due.remove();
            keys.iter().for_each(|key| world.ledger.delete(key));
            busy -= gpus;
        }
        let shape = &workload.shapes[rng.usize(..workload.shapes.len())];
        let end = now + rng.usize(1..=2 * life);
        let requests =
            json!({"cpu": format!("{}m", shape.millicores), "memory": format!("{}Mi", shape.mebibytes)});
        let spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
        let spec = shape.template.as_ref().map_or(spec.clone(), |template| claiming(template, spec));
        if let Some(stored) = world.run(&pod(&format!("p{now}"), spec)) {
            departures.insert((end, now), (stored.iter().map(Object::key).collect(), shape.gpus));
            busy += shape.gpus;
        }
        samples.push(100.0 * busy / workload.gpus);
    }
    let counted = &samples[if leave { arrivals / 2 } else { arrivals - 1 }..];
    counted.iter().sum::<f64>() / counted.len() as f64
}
