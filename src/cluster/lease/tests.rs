//! The election's rules, on a paused clock and against a store that has just one object.

use std::sync::Arc;

use axum::{Json, http::StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::advance;

use super::*;

type Store = Arc<Mutex<Option<Value>>>;

const FIRST: Addresses = Addresses {
    guard: Some(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1)),
    api: None,
};

fn answer(store: &Store, body: &[u8]) -> (StatusCode, Json<Value>) {
    let mut stored = store.lock();
    let Ok(mut written) = serde_json::from_slice::<Value>(body) else {
        let missing = (StatusCode::NOT_FOUND, Json(json!({"details": {"name": OWN_NAME}})));
        return stored.clone().map_or(missing, |lease| (StatusCode::OK, Json(lease)));
    };
    let version = stored.as_ref().and_then(|lease| lease["metadata"]["resourceVersion"].as_str());
    if version != written["metadata"]["resourceVersion"].as_str() {
        return (StatusCode::CONFLICT, Json(json!({"details": {"name": OWN_NAME}})));
    }
    written["metadata"]["resourceVersion"] =
        json!((version.map_or(0, |text| text.parse().unwrap()) + 1u64).to_string());
    (StatusCode::OK, Json(stored.insert(written).clone()))
}

fn candidate(store: &Store, addresses: Addresses) -> Election {
    let store = store.clone();
    let server = axum::Router::new().fallback(async move |body: bytes::Bytes| answer(&store, &body));
    Election::new(
        Cluster::new("test", move || Ok(kube::Client::new(server.clone(), "default"))).unwrap(),
        addresses,
    )
}

async fn leader_seen_by(election: &mut Election) -> Leader {
    match election.step(false).await.unwrap() {
        LeaseEvent::Held(_) => Leader::Us,
        LeaseEvent::Seen { leader, .. } => leader,
        LeaseEvent::Failed(error) => panic!("{error}"),
    }
}

/// A holder, the end of its term, and a standby that has just seen it.
async fn two_replicas(store: &Store) -> (Election, Instant, Election) {
    let mut first = candidate(store, FIRST);
    let mut second = candidate(store, Addresses::default());
    let LeaseEvent::Held(until) = first.step(false).await.unwrap() else { panic!("a missing Lease is free") };
    assert_eq!(leader_seen_by(&mut second).await, Leader::Other(FIRST));
    (first, until, second)
}

#[tokio::test(start_paused = true)]
async fn the_standby_takes_over_only_after_the_term_of_a_silent_holder() {
    let (mut first, until, mut second) = two_replicas(&Store::default()).await;
    advance(Duration::from_millis(14_900)).await;
    assert_eq!(leader_seen_by(&mut second).await, Leader::Other(FIRST));
    assert!(until < Instant::now());
    advance(Duration::from_millis(100)).await;
    assert_eq!(leader_seen_by(&mut second).await, Leader::Us);
    assert_eq!(leader_seen_by(&mut first).await, Leader::Other(Addresses::default()));
}

#[tokio::test(start_paused = true)]
async fn each_renewal_starts_the_wait_again() {
    let (mut first, _, mut second) = two_replicas(&Store::default()).await;
    for _ in 0..3 {
        advance(Duration::from_secs(12)).await;
        assert_eq!(leader_seen_by(&mut first).await, Leader::Us);
        assert_eq!(leader_seen_by(&mut second).await, Leader::Other(FIRST));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_given_up_is_taken_at_once() {
    let store = Store::default();
    let (mut first, _, mut second) = two_replicas(&store).await;
    first.step(true).await.unwrap();
    assert_eq!(leader_seen_by(&mut second).await, Leader::Us);
    assert_eq!(store.lock().as_ref().unwrap()["spec"]["leaseTransitions"], 1);
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_does_not_end_a_term() {
    let store = Store::default();
    let (_, _, mut second) = two_replicas(&store).await;
    store.lock().take();
    assert_eq!(leader_seen_by(&mut second).await, Leader::Other(FIRST));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_an_earlier_release_wrote_is_honoured_and_then_taken() {
    let of_0_1_0 = json!({GUARD_ANNOTATION: "127.0.0.1:1"});
    let of_0_2_0 = json!({GUARD_ANNOTATION: "127.0.0.1:1", "claimant/secret-paths": "true"});
    for annotations in [of_0_1_0, of_0_2_0] {
        let metadata = json!({"resourceVersion": "7", "annotations": annotations});
        let lease = json!({"metadata": metadata, "spec": {"holderIdentity": "earlier"}});
        let mut newer = candidate(&Arc::new(Mutex::new(Some(lease))), Addresses::default());
        assert_eq!(leader_seen_by(&mut newer).await, Leader::Other(FIRST));
        advance(DURATION).await;
        assert_eq!(leader_seen_by(&mut newer).await, Leader::Us);
    }
}
