//! What a request takes from a device's capacities.

use super::{Capacity, Device, Name, Notation, Quantity, ValidRange, by_canonical_name, named};

/// What one share costs of each of the device's capacities, in their order; nothing for an
/// exclusive device. Fails with the capacity and amount that the device could never give.
pub fn share<'a>(
    driver: &'a str,
    device: &'a Device,
    requested: &'a [(Name, Quantity)],
) -> Result<Vec<Quantity>, (&'a str, Quantity)> {
    let requested = || by_canonical_name(driver, requested.iter().map(|(name, amount)| (name, *amount)));
    for (name, amount) in requested() {
        if named(&device.capacity, name).is_none_or(|capacity| capacity.value < amount) {
            return Err((name, amount));
        }
    }
    let capacities = if device.shareable { &device.capacity[..] } else { &[] };
    let cost = |(name, capacity): &'a (Name, Capacity)| {
        let default = capacity.policy.as_ref().and_then(|policy| policy.default).unwrap_or(capacity.value);
        let asked = requested().find(|(wanted, _)| wanted == name).map(|(_, amount)| amount);
        let amount = asked.map_or(Some(default), |asked| round_up(capacity, asked));
        amount.filter(|amount| *amount <= capacity.value).ok_or((name.as_str(), asked.unwrap_or(default)))
    };
    capacities.iter().map(cost).collect()
}

fn round_up(capacity: &Capacity, asked: Quantity) -> Option<Quantity> {
    let Some(policy) = &capacity.policy else { return Some(asked) };
    match &policy.valid_range {
        Some(range) => round_into(range, asked).filter(|amount| range.max.is_none_or(|max| *amount <= max)),
        None if policy.valid_values.is_empty() => Some(asked),
        None => policy.valid_values.iter().copied().filter(|value| *value >= asked).min(),
    }
}

fn round_into(range: &ValidRange, asked: Quantity) -> Option<Quantity> {
    if asked < range.min {
        return Some(range.min);
    }
    let Some(step) = range.step.map(Quantity::nanos).filter(|step| *step > 0) else { return Some(asked) };
    let gap = range.min.nanos().checked_sub(asked.nanos())?.rem_euclid(step);
    Some(Quantity::from_nanos(asked.nanos().checked_add(gap)?, Notation::Binary))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RequestPolicy;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    fn cost(total: &str, policy: Option<RequestPolicy>, asked: Option<&str>) -> Option<String> {
        let capacity = vec![(
            "memory".into(),
            Capacity { value: q(total), policy: policy.map(Box::new), qualified: false },
        )];
        let device = Device { shareable: true, capacity, ..Device::default() };
        let requested = Vec::from_iter(asked.map(|amount| ("memory".into(), q(amount))));
        share("gpu.example.com", &device, &requested).ok().map(|amounts| amounts[0].to_string())
    }

    fn range(min: &str, max: Option<&str>, step: Option<&str>) -> Option<RequestPolicy> {
        let valid_range = Some(ValidRange { min: q(min), max: max.map(q), step: step.map(q) });
        Some(RequestPolicy { default: Some(q(min)), valid_range, ..RequestPolicy::default() })
    }

    #[test]
    fn amounts_round_up_to_what_the_policy_allows() {
        let values = RequestPolicy { valid_values: vec![q("8"), q("2"), q("4")], ..RequestPolicy::default() };
        for (total, policy, asked, expected) in [
            ("10G", None, Some("1500M"), Some("1500M")),
            ("10G", None, None, Some("10G")),
            ("10G", None, Some("11G"), None),
            ("10", Some(values.clone()), Some("3"), Some("4")),
            ("10", Some(values), Some("9"), None),
            ("8Gi", range("1Gi", None, Some("1Gi")), None, Some("1Gi")),
            ("8Gi", range("1Gi", None, Some("1Gi")), Some("1"), Some("1Gi")),
            ("8Gi", range("1Gi", None, Some("1Gi")), Some("2G"), Some("2Gi")),
            ("10", range("1", None, Some("4")), Some("5"), Some("5")),
            ("10", range("1", None, Some("4")), Some("5001m"), Some("9")),
            ("10", range("1", None, Some("4")), Some("10"), None),
            ("10", range("1", Some("8"), Some("4")), Some("6"), None),
            ("10", range("1", Some("8"), None), Some("6500m"), Some("6500m")),
            ("1", range("100m", None, Some("100m")), Some("250m"), Some("300m")),
            ("17e28", range("0", None, Some("1e29")), Some("16e28"), None),
        ] {
            assert_eq!(cost(total, policy, asked).as_deref(), expected, "{asked:?} of {total}");
        }
    }
}
