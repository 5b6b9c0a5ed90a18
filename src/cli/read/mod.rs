//! Gets a command its [`World`], from files or from a cluster. Either way the leader's published settings apply,
//! and the command's flags override them.

mod cluster;

use std::{mem, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::ValueHint;
pub use cluster::Reader;

use super::{options::Tuning, page};
use crate::{
    cluster::Connection,
    input,
    model::{Kind, Node, Object, Timestamp},
    report::{
        installation::Installation,
        settings::AnswerSettings,
        world::{World, WorldBuilder},
    },
    wire::{PodDetails, SETTINGS_ANNOTATION, Source},
};

/// Where a command that only looks finds its objects.
#[derive(clap::Args)]
pub struct Origin {
    /// Read this file or folder, or - for standard input, in place of a cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// The rest of `-f *.yaml`. Were the flag to take several values, it would swallow a pod's name.
    #[arg(hide = true, requires = "files")]
    more_files: Vec<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Origin {
    /// The files and folders to read. There are none if the objects are in a cluster.
    pub fn files(&self) -> Vec<PathBuf> {
        [&self.files[..], &self.more_files].concat()
    }

    /// Reads the files, or else has `from_cluster` read what the command needs.
    pub fn read(
        &self,
        namespace: Option<&str>,
        tuning: &Tuning,
        from_cluster: impl FnOnce(&mut Reader) -> Result<()>,
    ) -> Result<World> {
        if !self.files.is_empty() {
            return files(&self.files(), namespace, tuning);
        }
        let mut reader = Reader::connect(&self.connection, namespace)?;
        from_cluster(&mut reader)?;
        finish(reader.into_objects(), tuning)
    }
}

/// Reads files, folders and `-`, and warns of what they lack.
pub fn files(paths: &[PathBuf], namespace: Option<&str>, tuning: &Tuning) -> Result<World> {
    files_but(paths, namespace, tuning, |object, _| Some(object))
}

/// Like [`files`], but the world has only the objects that `keep` hands back. It is told whether each has a controller.
pub fn files_but(
    paths: &[PathBuf],
    namespace: Option<&str>,
    tuning: &Tuning,
    mut keep: impl FnMut(Object, bool) -> Option<Object>,
) -> Result<World> {
    let spinner = page::progress("Reading files");
    let mut contents = input::read(paths, namespace.unwrap_or("default"))?.finish()?;
    let mut warnings = mem::take(&mut contents.warnings);
    let not_understood = mem::take(&mut contents.not_understood);
    let mut objects = WorldBuilder::new(mem::take(&mut contents.extras));
    contents.for_each_with_maker(|object, maker| {
        let has_owner =
            matches!(&object, Object::Pod(pod) if objects.extras.details.controller_of(&pod.key).is_some());
        let Some(object) = keep(object, has_owner || maker.is_some()) else { return };
        if let (Object::Pod(pod), Some(maker)) = (&object, maker) {
            let details = PodDetails { controller: Some(maker.clone()), ..PodDetails::default() };
            objects.extras.details.pods.insert(pod.key.clone(), details);
        }
        objects.add(object);
    });
    drop(spinner);
    let mut world = finish(objects, tuning)?;
    world.note_not_understood(not_understood);
    if let Some(kind) = [Kind::TaintRule, Kind::Claim].into_iter().find(|kind| !world.sees(*kind)) {
        warnings.push(format!(
            "the dump lacks {}, so devices that seem free may not be",
            Source::of(kind).plural
        ));
    }
    if world.ledger().nodes().any(|node| node.implied) && world.ledger().unbound_pods().next().is_some() {
        warnings.push("the input has no Node, so labels, taints, CPU and memory are not checked".into());
    }
    warnings.iter().for_each(|warning| page::complain("warning", warning));
    Ok(world)
}

/// Ends the reading under the leader's settings. If those cannot be read, it warns and takes the defaults.
pub fn finish(objects: WorldBuilder, tuning: &Tuning) -> Result<World> {
    let published = Installation::of(&objects.extras).settings;
    let parsed =
        published.as_deref().map(AnswerSettings::from_annotation).transpose().unwrap_or_else(|cause| {
            let what = format!("the annotation {SETTINGS_ANNOTATION} of claimant's Lease");
            page::complain(
                "warning",
                &format!("the default settings are used, since {what} cannot be read: {cause}"),
            );
            None
        });
    let now = objects.extras.header.as_ref().map_or_else(Timestamp::now, |header| header.taken_at);
    let settings = parsed.unwrap_or_else(|| AnswerSettings::shown_by(&objects.ledger));
    let mut world = objects.finish(tuning.laid_over(settings)?);
    world.snapshot.now = now;
    Ok(world)
}

impl World {
    /// Names the workloads whose pods are left out, and keeps that for [`Self::exit_code`].
    pub fn note_not_understood(&mut self, sentences: Vec<String>) {
        sentences.iter().for_each(|sentence| page::complain("warning", sentence));
        self.not_understood = sentences;
    }

    /// That of a command which has answered about pods. An answer that leaves some out is no success.
    pub fn exit_code(&self) -> ExitCode {
        if self.not_understood.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    /// The node that the user has named. A failure suggests the nearest name.
    pub fn node(&self, name: &str) -> Result<&Node> {
        let names = self.ledger().nodes().map(|node| &*node.name);
        self.ledger().node(name).map(AsRef::as_ref).ok_or_else(|| page::no_such("node", name, names))
    }
}
