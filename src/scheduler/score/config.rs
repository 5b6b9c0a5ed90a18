//! The `--config` file.

use serde::Deserialize;

use crate::model::{CPU, ClassName, MEMORY, Name, Quantity, Resources, is_extended_resource, is_memory};

/// Every part is optional. [`Config::parse`] is the only way to one that is not the default.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) strategy: Strategy,
    /// The curve of `RequestedToCapacityRatio`.
    pub(crate) shape: Vec<Point>,
    /// Without a list: CPU, memory and each device class that the pod asks for.
    pub(crate) resources: Option<Vec<Weighted>>,
    pub(crate) topology: TopologyStrategy,
    pub(crate) topology_resources: Vec<Weighted>,
    pub(crate) proportional: Vec<Reserve>,
}

/// How a node's load is scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum Strategy {
    #[default]
    LeastFragmentation,
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

/// How a node's NUMA zones are scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum TopologyStrategy {
    #[default]
    LeastAllocated,
    MostAllocated,
    BalancedAllocation,
    #[serde(rename = "LeastNUMANodes")]
    LeastNumaNodes,
}

/// A resource, with its weight in a score.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Weighted {
    pub name: Name,
    #[serde(default = "one")]
    pub weight: i64,
}

fn one() -> i64 {
    1
}

/// One point of the curve of `RequestedToCapacityRatio`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Point {
    pub utilization: i64,
    pub score: i64,
}

/// What each idle device of a class keeps free.
#[derive(Clone, Debug)]
pub(crate) struct Reserve {
    pub class: ClassName,
    pub each: Resources,
}

/// Why the file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{0}")]
    Syntax(String),
    #[error("{field}: {cause}")]
    Field { field: String, cause: String },
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with scoring, topology or proportional")]
struct File {
    scoring: Option<Scoring>,
    topology: Option<TopologyScoring>,
    proportional: Option<Vec<Proportion>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with strategy, resources or shape")]
struct Scoring {
    strategy: Option<Strategy>,
    resources: Option<Vec<Weighted>>,
    shape: Option<Vec<Point>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with strategy or resources")]
struct TopologyScoring {
    strategy: Option<TopologyStrategy>,
    resources: Option<Vec<Weighted>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Proportion {
    device_class: ClassName,
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

fn require(holds: bool, field: impl Into<String>, cause: impl Into<String>) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::Field { field: field.into(), cause: cause.into() }) }
}

fn within(value: i64, least: i64, most: i64, field: String) -> Result<(), ConfigError> {
    require((least..=most).contains(&value), field, format!("{value} is not between {least} and {most}"))
}

impl Config {
    /// Whether nodes and devices are chosen by what other pods ask for.
    pub fn uses_mix(&self) -> bool {
        self.strategy == Strategy::LeastFragmentation
    }

    /// Reads YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let tree: serde_json::Value = serde_saphyr::from_str(text)
            .map_err(|error| ConfigError::Syntax(error.without_snippet().to_string()))?;
        let file: Option<File> =
            serde_path_to_error::deserialize(tree).map_err(|error| match error.path().to_string() {
                field if field == "." => ConfigError::Syntax(error.inner().to_string()),
                field => ConfigError::Field { field, cause: error.inner().to_string() },
            })?;
        let file = file.unwrap_or_default();
        let scoring = file
            .scoring
            .unwrap_or(Scoring { strategy: Some(Strategy::LeastFragmentation), ..Scoring::default() });
        let topology = file.topology.unwrap_or_default();
        Ok(Self {
            strategy: scoring.strategy.unwrap_or(Strategy::MostAllocated),
            shape: shape(scoring.strategy, scoring.shape.unwrap_or_default())?,
            resources: scoring.resources.map(|list| weights(list, "scoring.resources")).transpose()?,
            topology: topology.strategy.unwrap_or_default(),
            topology_resources: topology
                .resources
                .map_or(Ok(Vec::new()), |list| weights(list, "topology.resources"))?,
            proportional: reserves(&file.proportional.unwrap_or_default())?,
        })
    }
}

fn shape(strategy: Option<Strategy>, points: Vec<Point>) -> Result<Vec<Point>, ConfigError> {
    for (i, point) in points.iter().enumerate() {
        let field = |name| format!("scoring.shape[{i}].{name}");
        within(point.utilization, 0, 100, field("utilization"))?;
        within(point.score, 0, 10, field("score"))?;
        let rises = i == 0 || points[i - 1].utilization < point.utilization;
        require(rises, field("utilization"), "must be greater than that of the point before")?;
    }
    let is_used = strategy == Some(Strategy::RequestedToCapacityRatio);
    require(
        !(is_used && points.is_empty()),
        "scoring.shape",
        "RequestedToCapacityRatio needs at least one point",
    )?;
    require(
        strategy.is_some() || points.is_empty(),
        "scoring.shape",
        "needs scoring.strategy: RequestedToCapacityRatio",
    )?;
    Ok(points)
}

fn weights(list: Vec<Weighted>, path: &str) -> Result<Vec<Weighted>, ConfigError> {
    require(!list.is_empty(), path, "is empty: name a resource, or leave the key out")?;
    for (i, Weighted { name, weight }) in list.iter().enumerate() {
        let field = |name| format!("{path}[{i}].{name}");
        within(*weight, 1, 100, field("weight"))?;
        let known = matches!(name.as_str(), CPU | "ephemeral-storage")
            || is_memory(name)
            || (is_extended_resource(name) && !name.ends_with('/'));
        let choices = "cpu, memory, ephemeral-storage, hugepages-SIZE, an extended resource such as example.com/gpu, \
                       or deviceclass.resource.kubernetes.io/CLASS";
        require(known, field("name"), format!("{name:?} is none of {choices}"))?;
        require(
            list[..i].iter().all(|other| other.name != *name),
            field("name"),
            format!("{name:?} is listed twice"),
        )?;
    }
    Ok(list)
}

fn reserves(list: &[Proportion]) -> Result<Vec<Reserve>, ConfigError> {
    let reserve = |(i, rule): (usize, &Proportion)| {
        let class = &rule.device_class;
        let field = |name| format!("proportional[{i}].{name}");
        require(!class.is_empty(), field("deviceClass"), "is empty")?;
        let first = list[..i].iter().all(|other| other.device_class != *class);
        require(first, field("deviceClass"), format!("{:?} is listed twice", class.0))?;
        require(
            rule.cpu.or(rule.memory).is_some(),
            format!("proportional[{i}]"),
            "needs cpu, memory or both",
        )?;
        let mut each = Resources::default();
        for (name, quantity) in [(CPU, rule.cpu), (MEMORY, rule.memory)] {
            let quantity = quantity.unwrap_or_default();
            require(quantity >= Quantity::ZERO, field(name), format!("{quantity} is negative"))?;
            each.set(&name.into(), Resources::amount(name, quantity));
        }
        Ok(Reserve { class: class.clone(), each })
    };
    list.iter().enumerate().map(reserve).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_optional() {
        for text in ["", "# nothing yet\n", "{}", "scoring:\ntopology:\nproportional:\n"] {
            assert_eq!(Config::parse(text).unwrap().strategy, Strategy::LeastFragmentation, "{text:?}");
        }
    }

    #[test]
    fn a_scoring_section_without_a_strategy_means_most_allocated() {
        for text in ["\u{feff}scoring: {}\r\n", "scoring: {resources: [{name: cpu}]}"] {
            assert_eq!(Config::parse(text).unwrap().strategy, Strategy::MostAllocated, "{text:?}");
        }
    }

    #[test]
    fn the_documented_example_is_read_in_full() {
        let page = include_str!("../../../docs/scoring.md");
        let config = Config::parse(page.split("```").nth(1).unwrap().trim_start_matches("yaml")).unwrap();
        assert_eq!((config.strategy, config.shape.len()), (Strategy::RequestedToCapacityRatio, 3));
        assert_eq!(config.topology, TopologyStrategy::LeastNumaNodes);
        assert_eq!(config.proportional[0].each.get(MEMORY), 16 << 30);
    }

    #[test]
    fn a_mistake_is_named() {
        let ratio = |shape| format!("scoring: {{strategy: RequestedToCapacityRatio, shape: {shape}}}");
        let cases = [
            ("scorng: {}".into(), "unknown field `scorng`"),
            ("scoring: {strategy: Fullest}".into(), "scoring.strategy: unknown variant `Fullest`"),
            ("topology: {strategy: Any}".into(), "topology.strategy: unknown variant `Any`"),
            (
                "scoring: {resources: [{name: cpu, weight: 0}]}".into(),
                "scoring.resources[0].weight: 0 is not",
            ),
            (
                "scoring: {resources: [{name: cpu, weight: 1.5}]}".into(),
                "scoring.resources[0].weight: invalid type",
            ),
            (
                "scoring: {resources: [{name: cpu}, {name: cpu}]}".into(),
                "scoring.resources[1].name: \"cpu\" is listed",
            ),
            (
                "scoring: {resources: [{name: gpu.example.com}]}".into(),
                "scoring.resources[0].name: \"gpu.example.com\"",
            ),
            ("scoring: {resources: []}".into(), "scoring.resources: is empty"),
            (
                "scoring: {shape: [{utilization: 0, score: 0}]}".into(),
                "scoring.shape: needs scoring.strategy",
            ),
            (ratio("[]"), "scoring.shape: RequestedToCapacityRatio needs"),
            (ratio("[{utilization: 101, score: 0}]"), "scoring.shape[0].utilization: 101"),
            (ratio("[{utilization: 0, score: 11}]"), "scoring.shape[0].score: 11"),
            (
                ratio("[{utilization: 5, score: 0}, {utilization: 5, score: 1}]"),
                "scoring.shape[1].utilization: must",
            ),
            ("proportional: [{deviceClass: a, cpu: -1}]".into(), "proportional[0].cpu: -1 is negative"),
            ("proportional: [{deviceClass: a, memory: 4GB}]".into(), "proportional[0].memory: \"4GB\""),
            ("proportional: [{deviceClass: a}]".into(), "proportional[0]: needs cpu"),
            ("proportional: [{cpu: 1}]".into(), "missing field `deviceClass`"),
            ("scoring: {}\nscoring: {}".into(), "scoring"),
        ];
        for (text, expected) in cases {
            let error = Config::parse(&text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
