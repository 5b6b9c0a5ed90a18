//! Random volumes, classes, drivers and pods that exercise every volume filter.

use claimant_e2e::objects::{self, With, object};
use fastrand::Rng;
use serde_json::{Value, json};

use super::random::{pick, rarely};

const STORAGE: &str = "storage.k8s.io/v1";
const ZONE: &str = "topology.kubernetes.io/zone";
const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const ZONES: [&str; 3] = ["a", "b", "c"];
const DISK: &str = "disk.example.com";
const LVM: &str = "lvm.example.com";
const EBS: &str = "ebs.csi.aws.com";
const MODES: [&str; 5] =
    ["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"];
pub const NAMESPACE: &str = "default";
const BOUND_CLAIMS: usize = 60;
const UNBOUND_CLAIMS: usize = 90;

/// One cluster. Every name begins with its own.
pub struct Generator {
    pub rng: Rng,
    pub name: String,
    pub nodes: usize,
}

/// What all the clusters share.
pub fn drivers() -> [Value; 2] {
    [(DISK, false), (LVM, true)].map(|(name, publishes)| {
        object(STORAGE, "CSIDriver", name).with(json!({"spec": {"storageCapacity": publishes}}))
    })
}

impl Generator {
    fn named(&self, what: impl std::fmt::Display) -> String {
        format!("{}-{what}", self.name)
    }

    fn any(&mut self, what: &str, count: usize) -> String {
        let number = self.rng.usize(..count);
        self.named(format!("{what}-{number}"))
    }

    fn size(&mut self) -> String {
        format!("{}Gi", self.rng.u8(1..5))
    }

    /// Everything but the pods that wait, and their ephemeral claims.
    pub fn cluster(&mut self) -> Vec<Value> {
        let mut all = self.classes();
        for n in 0..self.nodes {
            all.extend(self.node(n));
        }
        for n in 0..BOUND_CLAIMS {
            all.extend(self.bound_claim(n));
        }
        for n in 0..UNBOUND_CLAIMS {
            all.extend(self.unbound_claim(n));
        }
        for n in 0..2 * self.nodes {
            all.extend([self.free_volume(n), self.capacity(n), self.resident(n)]);
        }
        all.extend((0..self.nodes / 2).map(|n| self.attachment(n)));
        all
    }

    fn classes(&self) -> Vec<Value> {
        let terms = json!([
            {"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]},
            {"matchLabelExpressions": [{"key": ZONE, "values": ["b", "c"]}, {"key": "disk", "values": ["ssd"]}]},
        ]);
        let classes = [
            ("disk", DISK, json!({})),
            ("zonal", DISK, json!({"allowedTopologies": terms})),
            ("lvm", LVM, json!({})),
            ("local", "kubernetes.io/no-provisioner", json!({})),
            ("in-tree", "kubernetes.io/aws-ebs", json!({})),
            ("eager", DISK, json!({"volumeBindingMode": "Immediate"})),
        ];
        let class = |(name, provisioner, rest)| {
            let common = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
            object(STORAGE, "StorageClass", &self.named(name)).with(common).with(rest)
        };
        classes.map(class).into()
    }

    fn node(&mut self, n: usize) -> Vec<Value> {
        let name = self.named(format!("node-{n}"));
        let rng = &mut self.rng;
        let mut node = objects::node(&name);
        node["metadata"]["labels"]["disk"] = pick(rng, &["ssd", "hdd"]).into();
        if !rarely(rng, 6) {
            node["metadata"]["labels"][pick(rng, &[ZONE, ZONE, ZONE, OLD_ZONE])] = pick(rng, &ZONES).into();
        }
        let driver = |driver| {
            let limit =
                pick(rng, &[None, Some(0), Some(1), Some(2), Some(3)]).map(|count| json!({"count": count}));
            json!({"name": driver, "nodeID": name, "allocatable": limit})
        };
        let drivers = [DISK, LVM, EBS].map(driver);
        let csi = object(STORAGE, "CSINode", &name).with(json!({"spec": {"drivers": drivers}}));
        if rarely(rng, 8) { vec![node] } else { vec![node, csi] }
    }

    fn affinity(&mut self) -> Value {
        let among = |key, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
        let host = among(HOST, &[&self.any("node", self.nodes)]);
        let zone = among(ZONE, &[pick(&mut self.rng, &ZONES)]);
        let terms = match self.rng.u8(..8) {
            0 => vec![json!([zone])],
            1 => vec![json!([zone, among("disk", &["ssd"])]), json!([host])],
            2 => vec![json!([{"key": ZONE, "operator": "NotIn", "values": ["a", "b"]}])],
            _ => vec![json!([host])],
        };
        let terms = Value::from_iter(terms.into_iter().map(|term| json!({"matchExpressions": term})));
        json!({"required": {"nodeSelectorTerms": terms}})
    }

    fn volume(&mut self, name: &str, class: &str) -> Value {
        let modes = pick(
            &mut self.rng,
            &[&["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"], &["ReadWriteOncePod"]],
        );
        let spec = json!({"storageClassName": class, "capacity": {"storage": self.size()}, "accessModes": modes,
                          "csi": {"driver": pick(&mut self.rng, &[DISK, DISK, LVM]), "volumeHandle": name}});
        object("v1", "PersistentVolume", name).with(json!({"spec": spec}))
    }

    /// Most of them are made available afterwards.
    fn free_volume(&mut self, n: usize) -> Value {
        let class = pick(&mut self.rng, &["local", "local", "local", "local", "zonal", "lvm"]);
        let mut volume = self.volume(&self.named(format!("free-{n}")), &self.named(class));
        volume["spec"]["nodeAffinity"] = self.affinity();
        // kube-scheduler takes any of several volumes of one size, which can decide what the pod's next claim gets.
        volume["spec"]["capacity"]["storage"] = format!("{}Mi", 1024 * self.rng.usize(1..5) + n).into();
        volume["spec"]["volumeMode"] = if rarely(&mut self.rng, 8) { "Block" } else { "Filesystem" }.into();
        volume["metadata"]["labels"] = json!({"speed": pick(&mut self.rng, &["fast", "slow"])});
        if rarely(&mut self.rng, 10) {
            volume["spec"]["claimRef"] = json!({"namespace": NAMESPACE, "name": "somebody"});
        }
        volume
    }

    fn request(&mut self) -> Value {
        let classes = ["disk", "zonal", "zonal", "lvm", "lvm", "local", "local", "local", "in-tree"];
        let class = pick(&mut self.rng, &classes);
        let class = if rarely(&mut self.rng, 16) { pick(&mut self.rng, &["eager", "absent"]) } else { class };
        let mut spec = json!({"storageClassName": self.named(class), "accessModes": [pick(&mut self.rng, &MODES)],
                              "resources": {"requests": {"storage": self.size()}}});
        if rarely(&mut self.rng, 10) {
            spec["volumeMode"] = "Block".into();
        }
        if rarely(&mut self.rng, 8) {
            spec["selector"] = json!({"matchLabels": {"speed": "fast"}});
        }
        spec
    }

    fn bound_claim(&mut self, n: usize) -> Vec<Value> {
        let name = self.named(format!("bound-{n}"));
        let mut claim = object("v1", "PersistentVolumeClaim", &name).with(json!({"spec": self.request()}));
        claim["spec"]["volumeName"] = name.clone().into();
        if !rarely(&mut self.rng, 20) {
            claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        }
        let mut volume = self.volume(&name, "");
        volume["spec"]["claimRef"] = json!({"namespace": NAMESPACE, "name": name});
        match self.rng.u8(..20) {
            0 => return vec![claim],
            1..5 => volume["spec"]["nodeAffinity"] = self.affinity(),
            5..10 => {
                let key = pick(&mut self.rng, &[ZONE, OLD_ZONE]);
                volume["metadata"]["labels"][key] = pick(&mut self.rng, &["a", "b__c", "a____b"]).into();
            }
            10..12 => {
                volume["spec"]["csi"] = Value::Null;
                volume["spec"]["awsElasticBlockStore"] = json!({"volumeID": format!("vol-{n}")});
            }
            _ => {}
        }
        vec![claim, volume]
    }

    fn unbound_claim(&mut self, n: usize) -> Vec<Value> {
        let name = self.named(format!("unbound-{n}"));
        let mut claim = object("v1", "PersistentVolumeClaim", &name).with(json!({"spec": self.request()}));
        if rarely(&mut self.rng, 8) {
            let node = self.any("node", self.nodes);
            claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/selected-node": node});
        }
        if !rarely(&mut self.rng, 8) {
            return vec![claim];
        }
        let prebound =
            json!({"claimRef": {"namespace": NAMESPACE, "name": name}, "nodeAffinity": self.affinity()});
        let volume = self.volume(&name, claim["spec"]["storageClassName"].as_str().unwrap_or_default());
        vec![claim, volume.with(json!({"spec": prebound}))]
    }

    fn capacity(&mut self, n: usize) -> Value {
        let topology = match self.rng.u8(..16) {
            0 => Value::Null,
            1 => json!({"matchExpressions": [{"key": ZONE, "operator": "DoesNotExist"}]}),
            2 => json!({"matchLabels": {ZONE: pick(&mut self.rng, &ZONES), "disk": "hdd"}}),
            _ => json!({"matchLabels": {HOST: self.any("node", self.nodes)}}),
        };
        let class = pick(&mut self.rng, &["lvm", "lvm", "disk"]);
        let mut capacity = object(STORAGE, "CSIStorageCapacity", &self.named(n))
            .with(json!({"storageClassName": self.named(class), "nodeTopology": topology}));
        for (field, odds) in [("capacity", 8), ("maximumVolumeSize", 2)] {
            if !rarely(&mut self.rng, odds) {
                capacity[field] = self.size().into();
            }
        }
        capacity
    }

    fn attachment(&mut self, n: usize) -> Value {
        let source = json!({"persistentVolumeName": self.any("bound", BOUND_CLAIMS)});
        let spec = json!({"attacher": DISK, "nodeName": self.any("node", self.nodes), "source": source});
        object(STORAGE, "VolumeAttachment", &self.named(n)).with(json!({"spec": spec}))
    }

    fn inline_volume(&mut self) -> Value {
        let rng = &mut self.rng;
        let id = rng.u8(..2);
        let read_only = rng.bool();
        match rng.u8(..6) {
            0 => {
                json!({"awsElasticBlockStore": {"volumeID": format!("vol-inline-{id}"), "readOnly": read_only}})
            }
            1 => json!({"gcePersistentDisk": {"pdName": format!("pd-{id}"), "readOnly": read_only}}),
            2 => {
                json!({"iscsi": {"targetPortal": "192.0.2.1", "iqn": format!("iqn.2001-04.com.example:{id}"), "lun": 0, "readOnly": read_only}})
            }
            3 => {
                json!({"rbd": {"monitors": pick(rng, &[&["192.0.2.1"][..], &["192.0.2.2"], &["192.0.2.1", "192.0.2.3"]]), "image": "one", "readOnly": read_only}})
            }
            4 => json!({"nfs": {"server": "files.example.com", "path": "/"}}),
            _ => json!({"csi": {"driver": DISK}}),
        }
    }

    /// `ephemeral` is how many in ten of its volumes are so.
    fn pod(&mut self, name: &str, ephemeral: u8) -> Value {
        let mut volumes = Vec::<Value>::new();
        for n in 0..self.rng.usize(1..4) {
            let named = |claim| json!({"persistentVolumeClaim": {"claimName": claim}});
            let source = match self.rng.u8(..10) {
                odds if odds < ephemeral => {
                    json!({"ephemeral": {"volumeClaimTemplate": {"spec": self.request()}}})
                }
                ..4 => named(self.any("unbound", UNBOUND_CLAIMS + 2)),
                4..8 => named(self.any("bound", BOUND_CLAIMS)),
                _ => self.inline_volume(),
            };
            let claim = &source["persistentVolumeClaim"];
            if claim.is_null() || volumes.iter().all(|other| other["persistentVolumeClaim"] != *claim) {
                volumes.push(source.with(json!({"name": format!("v{n}")})));
            }
        }
        Value::from(objects::pod(name))
            .with(json!({"metadata": {"namespace": NAMESPACE}, "spec": {"volumes": volumes}}))
    }

    fn resident(&mut self, n: usize) -> Value {
        let node = self.any("node", self.nodes);
        self.pod(&self.named(format!("resident-{n}")), 0).with(json!({"spec": {"nodeName": node}}))
    }

    /// A pod that waits for the scheduler which has the cluster's name.
    pub fn candidate(&mut self, n: usize) -> Value {
        self.pod(&self.named(n), 1).with(json!({"spec": {"schedulerName": self.name}}))
    }

    /// The claims of a stored pod's ephemeral volumes. Now and then one is missing, or is not the pod's.
    pub fn ephemeral_claims(&mut self, pod: &Value) -> Vec<Value> {
        let name = objects::name_of(pod);
        let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"], "controller": true}]);
        let volumes = claimant_e2e::items(&pod["spec"]["volumes"]).iter();
        let claim = |volume: &Value| {
            let spec = volume.get("ephemeral")?["volumeClaimTemplate"]["spec"].clone();
            let name = format!("{name}-{}", claimant_e2e::text(&volume["name"]));
            let claim = object("v1", "PersistentVolumeClaim", &name).with(json!({"spec": spec}));
            match self.rng.u8(..12) {
                0 => None,
                1 => Some(claim),
                _ => Some(claim.with(json!({"metadata": {"ownerReferences": owner}}))),
            }
        };
        volumes.filter_map(claim).collect()
    }

    /// Some claims, which stay for their finalizer once they are deleted.
    pub fn doomed_claims(&self) -> [String; 2] {
        ["bound-0", "unbound-0"].map(|name| self.named(name))
    }
}
