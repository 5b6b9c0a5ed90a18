//! DeviceClasses.

use serde::Deserialize;

use super::{
    json::{non_empty, parse_part, salvage, tight, tree},
    meta::Parts,
    request::{RawSelector, selectors},
};
use crate::model::{Class, ClassName, Fault, Name, NodeSelector, Opaque};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClassSpec {
    selectors: Vec<RawSelector>,
    config: Vec<ClassConfig>,
    extended_resource_name: Name,
    suitable_nodes: Option<NodeSelector>,
}

#[derive(Deserialize)]
struct ClassConfig {
    opaque: Opaque,
}

pub fn class(json: &str) -> Result<Class, Fault> {
    let Parts { metadata, spec, .. } = Parts::of(json)?;
    let named = Class { name: ClassName(metadata.name()?), created: metadata.created(), ..Class::default() };
    let read = parse_part(spec, "spec").and_then(|spec: ClassSpec| {
        Ok(Class {
            selectors: selectors(spec.selectors).map_err(|inner| inner.within("spec"))?,
            config: tight(spec.config.into_iter().map(|config| config.opaque)),
            extended_resource: non_empty(spec.extended_resource_name),
            suitable_nodes: spec.suitable_nodes,
            ..named.clone()
        })
    });
    Ok(read.unwrap_or_else(|fault| Class {
        extended_resource: non_empty(salvage(&tree(spec)["extendedResourceName"])),
        fault: Some(fault),
        ..named
    }))
}
