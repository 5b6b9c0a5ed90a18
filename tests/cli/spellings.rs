//! A name without a domain, and the same name under the driver's domain, are one.

use super::*;

const SPELLINGS: [&str; 2] = ["slots", "gpu.example.com/slots"];

/// Simulates a pod that wants `request` from the only device, beside `more`.
fn simulate(device: Value, request: Value, constraints: Value, more: Option<Value>) -> Ran {
    let mut objects = cluster(0);
    let slice = objects.pop().unwrap();
    objects.push(with(slice, "spec.devices", json!([with(device, "name", "gpu-0")])));
    let requests = json!([{"name": "gpu", "exactly": with(request, "deviceClassName", "gpu")}]);
    objects[1]["spec"]["spec"]["devices"] = json!({"requests": requests, "constraints": constraints});
    claimant("simulate -f - -o json", list(objects.into_iter().chain(more).chain([pinned("p")])))
}

fn share(capacity: Value, requests: Value, consumed: Value) -> Ran {
    let result = json!({
        "request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0",
        "shareID": "0c7d1d5e-3b0a-4c57-8f0e-6a1f4f5f9a21", "consumedCapacity": consumed,
    });
    let earlier = object("ResourceClaim", "earlier", one_gpu());
    simulate(
        json!({"allowMultipleAllocations": true, "capacity": capacity}),
        json!({"capacity": {"requests": requests}}),
        json!([]),
        Some(with(earlier, "status.allocation.devices.results", json!([result]))),
    )
}

fn consumed(ran: &Ran) -> Value {
    ran.each("claims")[0][0]["allocation"]["devices"]["results"][0]["consumedCapacity"].clone()
}

#[test]
fn a_capacity_is_counted_once_however_it_is_spelled() {
    for published in SPELLINGS {
        for requested in SPELLINGS {
            for stored in SPELLINGS {
                let asking = |amount| {
                    share(json!({published: {"value": 10}}), json!({requested: amount}), json!({stored: 7}))
                };
                let case = format!("{published}, {requested}, {stored}");
                assert_eq!(consumed(&asking(3)), json!({published: "3"}), "{case}");
                assert_eq!(asking(4).each("reason"), ["DevicesInUse"], "{case}");
            }
        }
    }
}

#[test]
fn of_two_spellings_the_qualified_one_counts() {
    let [bare, qualified] = SPELLINGS;
    let capacity = json!({bare: {"value": 100}, qualified: {"value": 10}});
    let asking = |amount| {
        share(capacity.clone(), json!({bare: 1, qualified: amount}), json!({bare: 100, qualified: 7}))
    };
    assert_eq!(consumed(&asking(3)), json!({qualified: "3"}));
    assert_eq!(asking(4).each("reason"), ["DevicesInUse"]);
}

#[test]
fn a_name_in_another_domain_is_another_capacity() {
    let ran = share(json!({"slots": {"value": 10}}), json!({"other.example.com/slots": 1}), json!({}));
    assert_eq!(ran.each("reason"), ["NoMatchingDevices"]);
}

#[test]
fn selectors_and_constraints_find_either_spelling() {
    let test = "device.attributes['gpu.example.com'].slots == 2 \
        && device.capacity['gpu.example.com'].slots == quantity('10')";
    for published in SPELLINGS {
        let ran = simulate(
            json!({"attributes": {published: {"int": 2}}, "capacity": {published: {"value": 10}}}),
            json!({"selectors": [{"cel": {"expression": test}}]}),
            json!([{"matchAttribute": SPELLINGS[1]}]),
            None,
        );
        assert_eq!(ran.each("reason"), ["Allocated"], "{published}");
    }
}
