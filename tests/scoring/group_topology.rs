//! Which domains a group takes, and what it is told when there are none.

use claimant::model::GroupTopology;
use serde_json::{Value, json};

use crate::{
    group_model::{Case, LINKS, Machine, Worker, machine_of, place},
    world::{World, holder, on, pod, with},
};

/// Racks of so many nodes of 8 GPUs, two racks to a block.
pub fn racks(sizes: &[usize]) -> Case {
    let machines = sizes
        .iter()
        .enumerate()
        .flat_map(|(rack, size)| vec![Machine { block: rack / 2, rack, gpus: 8, large: 0, cpus: 64 }; *size]);
    Case { machines: machines.collect(), ..Case::default() }
}

pub fn members(count: usize, gpus: u32, annotations: Value) -> Vec<Value> {
    let metadata = json!({"metadata": {"labels": {"claimant/group": "job"}, "annotations": annotations}});
    (0..count)
        .map(|i| with(Worker { gpus, ..Worker::default() }.pod(&format!("p{i}")), metadata.clone()))
        .collect()
}

fn in_a_rack(count: usize) -> Vec<Value> {
    members(count, 8, json!({"claimant/group-size": count.to_string(), "claimant/required-topology": "rack"}))
}

pub fn racks_taken(case: &Case, world: &mut World, pods: &[Value]) -> Vec<usize> {
    place(world, pods, None)
        .unwrap()
        .pods
        .iter()
        .map(|pod| case.machines[machine_of(&pod.node)].rack)
        .collect()
}

pub fn refusal(world: &mut World, pods: &[Value]) -> String {
    place(world, pods, None).unwrap_err().refusal.to_string()
}

#[test]
fn the_tightest_domains_are_taken_so_that_large_ones_stay_whole() {
    let case = racks(&[8, 5, 3, 5]);
    assert_eq!(racks_taken(&case, &mut case.world(), &in_a_rack(3)), [2; 3]);
    assert_eq!(racks_taken(&case, &mut case.world(), &in_a_rack(6)), [0; 6]);
    let spread = members(10, 8, json!({"claimant/preferred-topology": "rack"}));
    assert_eq!(racks_taken(&case, &mut case.world(), &spread), [1, 1, 1, 1, 1, 3, 3, 3, 3, 3]);
    let by_block = members(10, 8, json!({"claimant/preferred-topology": "block, rack"}));
    assert!(racks_taken(&case, &mut case.world(), &by_block).iter().all(|rack| *rack < 2));
}

#[test]
fn a_node_without_the_label_is_in_no_required_domain_and_is_the_last_of_the_preferred() {
    let case = racks(&[2]);
    let mut world = case.world();
    world.add(crate::world::node("a")).add(crate::world::gpus("a", 8));
    assert!(refusal(&mut world, &in_a_rack(3)).contains("the best, r0, has 2."));
    let placed =
        place(&mut world, &members(1, 8, json!({"claimant/preferred-topology": "rack"})), None).unwrap();
    assert_eq!(&*placed.pods[0].node, "n00");
}

#[test]
fn a_replacement_joins_the_domain_where_its_group_runs() {
    for key in ["claimant/required-topology", "claimant/preferred-topology"] {
        let case = racks(&[1, 4]);
        let pods = members(3, 8, json!({"claimant/group-size": "3", key: "rack"}));
        let mut world = case.world();
        world.add(with(pods[0].clone(), json!({"spec": on("n01", json!({}))})));
        assert!(refusal(&mut world, &pods[2..]).contains("has 2 of its 3 pods, and waits for 1 more"));
        world.add(with(
            pods[1].clone(),
            json!({"spec": on("n00", json!({})), "status": {"phase": "Succeeded"}}),
        ));
        assert_eq!(racks_taken(&case, &mut world, &pods[2..]), [1], "{key}");
    }
}

#[test]
fn neighbours_by_index_stay_together() {
    let case = racks(&[2, 2]);
    let order = [5, 0, 3, 6, 1, 4, 7, 2];
    let indexed = |(pod, index): (Value, u32)| {
        with(
            pod,
            json!({"metadata": {"labels": {"batch.kubernetes.io/job-completion-index": index.to_string()}}}),
        )
    };
    let pods: Vec<_> = members(8, 4, json!({"claimant/preferred-topology": "rack"}))
        .into_iter()
        .zip(order)
        .map(indexed)
        .collect();
    let placed = place(&mut case.world(), &pods, None).unwrap();
    for (i, (assignment, index)) in placed.pods.iter().zip(order).enumerate() {
        assert_eq!(machine_of(&assignment.node), index as usize / 2);
        assert!(assignment.grants[0].claim.name.starts_with(&format!("p{i}-")));
    }
}

#[test]
fn a_shared_claim_and_its_domain_are_chosen_together() {
    let mut case = racks(&[2, 4, 4, 6]);
    case.links = vec![1, 0, 1, 1];
    case.workers = vec![Worker { gpus: 8, shared_link: true, ..Worker::default() }; 4];
    case.workers.push(Worker { cpus: 1, ..Worker::default() });
    let placed = case.solve().unwrap();
    assert!(case.judge_answer(&placed).is_some());
    assert_eq!(case.machines[machine_of(&placed.pods[0].node)].rack, 2);
    case.links[2..].fill(0);
    let message = case.solve().unwrap_err().refusal.to_string();
    assert!(
        message.contains("within reach of ResourceClaim shared; the best, links-r0, has 2."),
        "{message}"
    );
}

#[test]
fn a_shared_claim_takes_the_device_that_reaches_all_its_pods() {
    let mut case = racks(&[2]);
    case.links = vec![1];
    case.workers = vec![Worker { gpus: 8, shared_link: true, ..Worker::default() }; 2];
    let mut world = case.world();
    world.add(with(crate::world::gpus("a-local", 1), json!({"spec": {"driver": LINKS, "nodeName": "n00"}})));
    let placed = place(&mut world, &case.pods(), None).unwrap();
    assert!(case.judge_answer(&placed).is_some());
}

#[test]
fn a_group_with_more_pods_than_a_claim_takes_is_told_at_once() {
    let case = Case {
        workers: vec![Worker { shared_link: true, ..Worker::default() }; 257],
        links: vec![1],
        ..racks(&[4])
    };
    assert_eq!(case.solve().unwrap_err().refusal.reason.as_str(), "TooManyConsumers");
}

#[test]
fn pods_with_an_affinity_to_each_other_find_the_domain_that_takes_them_all() {
    let case = racks(&[2, 2, 3]);
    let term = json!({"topologyKey": "rack", "labelSelector": {"matchLabels": {"claimant/group": "job"}}});
    let near = json!({"spec": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    let pods: Vec<_> = members(4, 8, json!({})).into_iter().map(|pod| with(pod, near.clone())).collect();
    assert_eq!(racks_taken(&case, &mut case.world(), &pods[..3]), [2; 3]);
    let message = refusal(&mut case.world(), &pods);
    assert!(message.contains("for their pod affinity; the best, r2, has 3."), "{message}");
}

#[test]
fn a_group_that_does_not_fit_is_told_what_the_best_domain_has_and_who_holds_the_rest() {
    let case = racks(&[4, 8]);
    let mut world = case.world();
    let reserved =
        json!({"status": {"reservedFor": [{"resource": "pods", "name": "notebook", "uid": "notebook"}]}});
    world.add(with(holder("n04", 0, json!({})), reserved));
    world.add(with(holder("n05", 0, json!({})), json!({"metadata": {"namespace": "other"}})));
    let mut obstacle = place(&mut world, &in_a_rack(8), None).unwrap_err();
    assert_eq!(
        obstacle.refusal.to_string(),
        "DevicesInUse: The group needs 8 nodes with 8 free devices of class gpu in one rack; the best, r1, has 6. \
         The other devices there are held by: pod notebook, 1 claim in other namespaces."
    );
    obstacle.hide_holders();
    let anonymous = obstacle.refusal.to_string();
    assert!(anonymous.contains("the best, r1, has 6.") && !anonymous.contains("notebook"), "{anonymous}");
}

#[test]
fn bad_annotations_name_the_pod_and_the_key() {
    let size = "claimant/group-size";
    let required = "claimant/required-topology";
    let preferred = "claimant/preferred-topology";
    let faults = [
        (size, "0"),
        (size, "-1"),
        (size, "two"),
        (size, "4097"),
        (size, "3"),
        (required, "block"),
        (required, "rack,block"),
        (preferred, "rack"),
        (preferred, "a,b,c,d,e,f"),
    ];
    let mut world = racks(&[2]).world();
    for (key, value) in faults {
        let mut pods = in_a_rack(2);
        pods[1]["metadata"]["annotations"][key] = value.into();
        let message = refusal(&mut world, &pods);
        assert!(message.starts_with(&format!("InvalidGroup: The annotation {key} of pod p1 ")), "{message}");
    }
    assert_eq!(
        refusal(&mut world, &members(2, 1, json!({preferred: "rack,row"}))),
        "InvalidGroup: The annotation claimant/preferred-topology of pod p0 names the label \"row\", which no node has."
    );
}

#[test]
fn the_topology_of_a_call_overrides_the_annotations() {
    let mut world = racks(&[1, 1]).world();
    assert!(place(&mut world, &in_a_rack(2), None).is_err());
    let block = GroupTopology { required: Some("block".into()), ..GroupTopology::default() };
    assert!(place(&mut world, &in_a_rack(2), Some(&block)).is_ok());
    assert!(place(&mut world, &[pod("plain", json!({}))], Some(&block)).is_ok());
}
