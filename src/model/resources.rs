//! CPU, memory and the other resources that pods request and nodes offer.

use super::{Name, Notation, Quantity};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

/// Amounts by resource name, as a scheduler counts them: thousandths of a CPU and whole units of
/// anything else, rounded up. None is negative, and sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Name, u64)>);

fn nanos_per_unit(resource: &str) -> u128 {
    if resource == CPU { 1_000_000 } else { 1_000_000_000 }
}

/// Whether the resource is memory, in ordinary or huge pages.
pub fn is_memory(resource: &str) -> bool {
    resource == MEMORY || resource.starts_with("hugepages-")
}

impl Resources {
    /// A quantity in the unit that this resource is counted in.
    pub fn amount(resource: &str, quantity: Quantity) -> u64 {
        let nanos = u128::try_from(quantity.nanos()).unwrap_or(0);
        nanos.div_ceil(nanos_per_unit(resource)).try_into().unwrap_or(u64::MAX)
    }

    /// From quantities as they are written. Of two for one resource, the later counts.
    pub fn of<'a>(quantities: impl IntoIterator<Item = (&'a Name, &'a Quantity)>) -> Self {
        quantities.into_iter().map(|(name, quantity)| (name.clone(), Self::amount(name, *quantity))).collect()
    }

    /// An amount as people write it.
    pub fn quantity(resource: &str, amount: u64) -> Quantity {
        let binary = is_memory(resource) && amount.is_multiple_of(1024);
        let nanos = u128::from(amount) * nanos_per_unit(resource);
        Quantity::from_nanos(nanos as i128, if binary { Notation::Binary } else { Notation::Decimal })
    }

    /// The amount, if the resource is listed at all.
    pub fn listed(&self, resource: &str) -> Option<u64> {
        super::named(&self.0, resource).copied()
    }

    pub fn get(&self, resource: &str) -> u64 {
        self.listed(resource).unwrap_or(0)
    }

    /// In name order, zeros included.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, u64)> + Clone {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn nonzero(&self) -> impl Iterator<Item = (&Name, u64)> + Clone {
        self.iter().filter(|(_, amount)| *amount > 0)
    }

    pub fn set(&mut self, resource: &Name, amount: u64) {
        match self.0.binary_search_by(|(name, _)| name.cmp(resource)) {
            Ok(i) => self.0[i].1 = amount,
            Err(i) => {
                self.0.reserve_exact(1);
                self.0.insert(i, (resource.clone(), amount));
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_add(amount)));
    }

    /// Stops at zero, and lists nothing new.
    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(name, amount)| *amount = amount.saturating_sub(other.get(name)));
    }

    /// Makes each amount at least that of `other`.
    pub fn raise(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).max(amount)));
    }
}

impl FromIterator<(Name, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, u64)>>(amounts: I) -> Self {
        let sorted: std::collections::BTreeMap<_, _> = amounts.into_iter().collect();
        Self(sorted.into_iter().collect())
    }
}
