//! The disks of the in-tree volume plugins, in a pod or in a PersistentVolume.

use smol_str::format_smolstr;

use super::json::optional_fields;
use crate::model::{CsiVolume, InlineDisk, Name};

/// The plugins whose volumes count against the limit of a CSI driver, each with that driver.
const MIGRATED: [(&str, &str); 5] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

optional_fields! {
    /// The fields of a volume source that hold such a disk.
    pub struct DiskSources {
        aws_elastic_block_store: Option<Disk>,
        gce_persistent_disk: Option<Disk>,
        azure_disk: Option<Disk>,
        cinder: Option<Disk>,
        portworx_volume: Option<Disk>,
        iscsi: Option<Disk>,
        rbd: Option<RbdImage>,
    }
    struct Disk {
        #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn")]
        id: Name,
        read_only: bool,
    }
    struct RbdImage { monitors: Vec<Name>, pool: Option<Name>, image: Name, read_only: bool }
}

/// The CSI driver that has replaced an in-tree plugin.
pub fn driver_for(plugin: &str) -> Option<Name> {
    MIGRATED.iter().find(|(known, _)| *known == plugin).map(|(_, driver)| Name::new_static(driver))
}

impl DiskSources {
    /// The disk, if the source is one. A dump keeps no disk's name, and such a disk is left out.
    pub fn disk(&self) -> Option<InlineDisk> {
        if let Some(RbdImage { monitors, pool, image, read_only }) = &self.rbd {
            let pool = pool.as_deref().unwrap_or("rbd");
            let names = monitors.iter().map(|monitor| format_smolstr!("{monitor} {pool}/{image}")).collect();
            return Some(InlineDisk {
                plugin: "kubernetes.io/rbd",
                names,
                is_shareable: *read_only,
                csi: None,
            });
        }
        // Each with whether pods on one node can share it: only to read, or in any case.
        let plugins = [
            (&self.aws_elastic_block_store, "kubernetes.io/aws-ebs", [false, false]),
            (&self.gce_persistent_disk, "kubernetes.io/gce-pd", [true, false]),
            (&self.iscsi, "kubernetes.io/iscsi", [true, false]),
            (&self.azure_disk, "kubernetes.io/azure-disk", [true, true]),
            (&self.cinder, "kubernetes.io/cinder", [true, true]),
            (&self.portworx_volume, "kubernetes.io/portworx-volume", [true, true]),
        ];
        plugins.into_iter().find_map(|(disk, plugin, [to_read, to_write])| {
            let Disk { id, read_only } = disk.as_ref().filter(|disk| !disk.id.is_empty())?;
            Some(InlineDisk {
                plugin,
                names: vec![id.clone()],
                is_shareable: if *read_only { to_read } else { to_write },
                csi: driver_for(plugin).map(|driver| CsiVolume {
                    driver,
                    handle: id.clone(),
                    is_in_tree: true,
                }),
            })
        })
    }
}
