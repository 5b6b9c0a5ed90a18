//! Replaying a history of claims, and noting each moment at which too much is given out.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::objects::{ENTRY_ANNOTATION, name_of};
use crate::{items, text};

#[derive(Debug, Default)]
pub struct Findings {
    /// Devices in two claims, overdrawn capacities and counters, and pod entries with two allocations.
    pub overlaps: BTreeSet<String>,
    /// Pod entries that had two claims at once.
    pub duplicates: BTreeSet<String>,
    /// How often a claim got devices.
    pub allocations: usize,
    /// How often the server had forgotten the watch's place, as it does when it restarts.
    pub gaps: usize,
}

impl Findings {
    /// Requires that nothing was given twice, and that the watch had no gap but the API server's restarts.
    pub fn ensure_safe(&self, restarts: usize) -> Result<()> {
        ensure!(self.overlaps.is_empty(), "given twice: {:#?}", self.overlaps);
        ensure!(self.gaps <= restarts, "the watch was blind {} times", self.gaps);
        Ok(())
    }

    /// Requires as well that no entry had two claims.
    pub fn ensure_clean(&self, restarts: usize) -> Result<()> {
        ensure!(self.duplicates.is_empty(), "two claims for one entry: {:#?}", self.duplicates);
        self.ensure_safe(restarts)
    }
}

/// `DRIVER/POOL`, and a name within that pool.
type Place = (String, String);
type Amounts = BTreeMap<String, String>;

/// The last that slices said of each device and counter set.
#[derive(Default)]
pub(super) struct Inventory {
    capacities: HashMap<Place, Amounts>,
    draws: HashMap<Place, Vec<(String, Amounts)>>,
    counters: HashMap<Place, Amounts>,
}

impl Inventory {
    pub(super) fn learn(&mut self, slice: &Value) {
        let spec = &slice["spec"];
        let pool = format!("{}/{}", text(&spec["driver"]), text(&spec["pool"]["name"]));
        let place = |named: &Value| (pool.clone(), text(&named["name"]).to_owned());
        for set in items(&spec["sharedCounters"]) {
            self.counters.insert(place(set), amounts(&set["counters"]));
        }
        for device in items(&spec["devices"]) {
            let fields = device.get("basic").unwrap_or(device);
            let draw = |draw: &Value| (text(&draw["counterSet"]).to_owned(), amounts(&draw["counters"]));
            self.capacities.insert(place(device), amounts(&fields["capacity"]));
            self.draws.insert(place(device), items(&fields["consumesCounters"]).iter().map(draw).collect());
        }
    }
}

fn amounts(map: &Value) -> Amounts {
    let amount = |value: &Value| text(value.get("value").unwrap_or(value)).to_owned();
    map.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), amount(value))).collect()
}

pub(super) enum Step {
    Listed,
    Applied(Claim),
    Deleted(String),
}

pub(super) struct Claim {
    uid: String,
    name: String,
    /// The owner's UID and the entry, if it is a generated claim.
    entry: Option<String>,
    uses: Vec<Use>,
}

#[derive(PartialEq)]
struct Use {
    device: Place,
    /// Nothing for exclusive use.
    share: Option<Amounts>,
}

impl Step {
    pub(super) fn applied(claim: &Value) -> Self {
        let metadata = &claim["metadata"];
        let owner = text(&metadata["ownerReferences"][0]["uid"]);
        // 1.31 marks admin access on the request alone.
        let is_admin = |result: &Value| {
            let mut requests = items(&claim["spec"]["devices"]["requests"]).iter();
            result["adminAccess"] == true
                || requests.any(|r| r["name"] == result["request"] && r["adminAccess"] == true)
        };
        let to_use = |result: &Value| Use {
            device: (
                format!("{}/{}", text(&result["driver"]), text(&result["pool"])),
                text(&result["device"]).into(),
            ),
            share: result["shareID"].is_string().then(|| amounts(&result["consumedCapacity"])),
        };
        let results = items(&claim["status"]["allocation"]["devices"]["results"]);
        Self::Applied(Claim {
            uid: text(&metadata["uid"]).to_owned(),
            name: format!("{}/{}", text(&metadata["namespace"]), name_of(claim)),
            entry: metadata["annotations"][ENTRY_ANNOTATION].as_str().map(|entry| format!("{owner}/{entry}")),
            uses: results.iter().filter(|result| !is_admin(result)).map(to_use).collect(),
        })
    }

    pub(super) fn deleted(claim: &Value) -> Self {
        Self::Deleted(text(&claim["metadata"]["uid"]).to_owned())
    }
}

/// The claims that exist at one moment.
#[derive(Default)]
struct Moment<'a> {
    claims: HashMap<&'a str, &'a Claim>,
    by_pool: HashMap<&'a str, Vec<(&'a Claim, &'a Use)>>,
    by_entry: HashMap<&'a str, Vec<&'a Claim>>,
}

impl<'a> Moment<'a> {
    fn remove(&mut self, uid: &str) -> Option<&'a Claim> {
        let claim = self.claims.remove(uid)?;
        for used in &claim.uses {
            self.by_pool.entry(&used.device.0).or_default().retain(|(other, _)| other.uid != uid);
        }
        if let Some(entry) = &claim.entry {
            self.by_entry.entry(entry).or_default().retain(|other| other.uid != uid);
        }
        Some(claim)
    }

    fn insert(&mut self, claim: &'a Claim) {
        self.claims.insert(&claim.uid, claim);
        for used in &claim.uses {
            self.by_pool.entry(&used.device.0).or_default().push((claim, used));
        }
        if let Some(entry) = &claim.entry {
            self.by_entry.entry(entry).or_default().push(claim);
        }
    }
}

pub(super) fn judge(history: &[Step], inventory: &Inventory) -> Result<Findings> {
    let mut findings = Findings::default();
    let mut now = Moment::default();
    for (index, step) in history.iter().enumerate() {
        match step {
            Step::Listed => {
                findings.gaps += usize::from(index > 0);
                now = Moment::default();
            }
            Step::Deleted(uid) => drop(now.remove(uid)),
            Step::Applied(claim) => {
                let before = now.remove(&claim.uid);
                now.insert(claim);
                if let Some(twins @ [_, _, ..]) = claim.entry.as_deref().map(|entry| &now.by_entry[entry][..])
                {
                    let names = format!("{:?}", twins.iter().map(|twin| &twin.name).collect::<BTreeSet<_>>());
                    if twins.iter().filter(|twin| !twin.uses.is_empty()).count() > 1 {
                        findings.overlaps.insert(format!("one entry has devices in {names}"));
                    }
                    findings.duplicates.insert(names);
                }
                if !claim.uses.is_empty() && before.is_none_or(|before| before.uses != claim.uses) {
                    findings.allocations += 1;
                    for used in &claim.uses {
                        let pool = &now.by_pool[&*used.device.0];
                        findings.overlaps.extend(device_faults(&used.device, pool, inventory)?);
                        findings.overlaps.extend(counter_faults(&used.device, pool, inventory)?);
                    }
                }
            }
        }
    }
    Ok(findings)
}

fn device_faults(device: &Place, pool: &[(&Claim, &Use)], inventory: &Inventory) -> Result<Vec<String>> {
    let users: Vec<_> = pool.iter().filter(|(_, used)| used.device == *device).collect();
    let names: BTreeSet<_> = users.iter().map(|(claim, _)| &claim.name).collect();
    let subject = format!("{}/{}, in {names:?}", device.0, device.1);
    let shares: Option<Vec<_>> = users.iter().map(|(_, used)| used.share.as_ref()).collect();
    match shares {
        Some(shares) => overdrawn(&subject, inventory.capacities.get(device), &shares),
        None => Ok(Vec::from_iter((users.len() > 1).then_some(subject))),
    }
}

fn counter_faults(device: &Place, pool: &[(&Claim, &Use)], inventory: &Inventory) -> Result<Vec<String>> {
    let draws_of = |device: &Place| inventory.draws.get(device).into_iter().flatten();
    let devices: BTreeSet<_> = pool.iter().map(|(_, used)| &used.device).collect();
    let mut faults = Vec::new();
    for (set, _) in draws_of(device) {
        let draws = devices.iter().flat_map(|device| draws_of(device)).filter(|(other, _)| other == set);
        let draws: Vec<_> = draws.map(|(_, amounts)| amounts).collect();
        let limits = inventory.counters.get(&(device.0.clone(), set.clone()));
        faults.extend(overdrawn(&format!("{}, counter set {set}", device.0), limits, &draws)?);
    }
    Ok(faults)
}

fn overdrawn(subject: &str, limits: Option<&Amounts>, draws: &[&Amounts]) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for (name, limit) in limits.with_context(|| format!("no slice has {subject}"))? {
        let drawn = draws.iter().filter_map(|draw| draw.get(name)).map(|amount| thousandths(amount));
        if drawn.sum::<Result<u128>>()? > thousandths(limit)? {
            faults.push(format!("{subject}: more than {limit} of {name}"));
        }
    }
    Ok(faults)
}

/// Reads a quantity in the canonical form that the API server stores.
fn thousandths(quantity: &str) -> Result<u128> {
    let (digits, suffix) =
        quantity.split_at(quantity.find(|c: char| !c.is_ascii_digit()).unwrap_or(quantity.len()));
    let power = |base: u128, suffixes: &[&str]| {
        (0..).zip(suffixes).find(|(_, known)| **known == suffix).map(|(exponent, _)| base.pow(exponent))
    };
    let decimal = power(1000, &["m", "", "k", "M", "G", "T", "P"]);
    let scale = decimal.or_else(|| Some(1000 * power(1024, &["", "Ki", "Mi", "Gi", "Ti", "Pi"])?));
    Ok(digits.parse::<u128>()? * scale.with_context(|| format!("cannot read the quantity {quantity}"))?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::{With, generated_for, slice};

    fn claim(name: &str, device: &str, extra: Value) -> Value {
        let result = json!({"driver": "d", "pool": "n", "device": device}).with(extra);
        json!({"metadata": {"name": name, "uid": name}, "status": {"allocation": {"devices": {"results": [result]}}}})
    }

    fn whole(name: &str, device: &str) -> Step {
        Step::applied(&claim(name, device, json!({})))
    }

    fn share(name: &str, amount: &str) -> Step {
        Step::applied(&claim(name, "nic", json!({"shareID": name, "consumedCapacity": {"speed": amount}})))
    }

    fn overlaps(history: &[Step]) -> usize {
        let part = |name: &str, memory: &str| json!({"name": name, "consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}]});
        let nic = json!({"name": "nic", "capacity": {"speed": {"value": "1G"}}});
        let devices = vec![part("left", "512Mi"), part("right", "512Mi"), part("all", "1Gi"), nic];
        let counters = json!([{"name": "gpu", "counters": {"memory": {"value": "1Gi"}}}]);
        let mut inventory = Inventory::default();
        inventory.learn(&slice("d", "n", devices).with(json!({"spec": {"sharedCounters": counters}})));
        judge(history, &inventory).unwrap().overlaps.len()
    }

    #[test]
    fn a_passing_overlap_is_remembered_and_a_hand_over_is_none() {
        assert_eq!(overlaps(&[whole("a", "left"), whole("b", "left"), Step::Deleted("a".into())]), 1);
        assert_eq!(overlaps(&[whole("a", "left"), Step::Deleted("a".into()), whole("b", "left")]), 0);
    }

    #[test]
    fn shares_may_fill_a_device_but_no_more() {
        assert_eq!(overlaps(&[share("a", "400M"), share("b", "600M")]), 0);
        assert_eq!(overlaps(&[share("a", "400M"), share("b", "600M"), share("c", "1m")]), 1);
        assert_eq!(overlaps(&[share("a", "1"), whole("b", "nic")]), 1);
    }

    #[test]
    fn partitions_may_fill_a_counter_but_no_more() {
        assert_eq!(overlaps(&[whole("a", "left"), whole("b", "right")]), 0);
        assert_eq!(overlaps(&[whole("a", "left"), whole("b", "all")]), 1);
    }

    #[test]
    fn admin_access_takes_nothing() {
        assert_eq!(
            overlaps(&[whole("a", "all"), Step::applied(&claim("b", "all", json!({"adminAccess": true})))]),
            0
        );
    }

    #[test]
    fn two_claims_for_one_entry_and_a_gap_are_found() {
        let owner = generated_for(&json!({"metadata": {"uid": "pod"}}), "gpu");
        let generated =
            |name| Step::applied(&json!({"metadata": {"name": name, "uid": name}}).with(owner.clone()));
        let history = [Step::Listed, generated("a"), generated("a"), generated("b"), Step::Listed];
        let findings = judge(&history, &Inventory::default()).unwrap();
        assert_eq!((findings.duplicates.len(), findings.overlaps.len(), findings.gaps), (1, 0, 1));

        let allocated = |name, device| Step::applied(&claim(name, device, json!({})).with(owner.clone()));
        assert_eq!(overlaps(&[allocated("a", "left"), allocated("b", "right")]), 1);
    }
}
