//! The missing pods of Jobs, CronJobs and JobSets.

use std::ops::RangeInclusive;

use smol_str::format_smolstr;

use super::{
    batch::{Batch, MissingPod},
    existing::Existing,
    workload::JobProgress,
};
use crate::{
    model::{JOB_INDEX_LABEL, JobSetSpec, JobSpec, Phase, Pod, PodSet, WorkloadKind, counted, digest},
    wire::Controller,
};

const REMEDY: &str = "raise its parallelism and completions";
const JOB_SET_REMEDY: &str = "raise its parallelism and completions, join the Jobs with the label claimant/group in their pod templates";

/// The pods that a Job would start now.
pub fn job(id: &Controller, job: &JobSpec, progress: &JobProgress, existing: &Existing) -> Batch {
    let remedy = if job.template.pod.scheduling().labels.contains_key(JOB_INDEX_LABEL) {
        JOB_SET_REMEDY
    } else {
        REMEDY
    };
    limited(missing(id, job.pods(&id.name), job, progress, existing), id, job, remedy)
}

/// The Job that stands for a run of a CronJob.
pub fn run_of(cron_job: &Controller) -> Controller {
    cron_job.beside(WorkloadKind::Job, format!("{}-{}", cron_job.name, digest([cron_job.name.as_str()])))
}

/// One run.
pub fn cron_job(id: &Controller, job: &JobSpec, existing: &Existing) -> Batch {
    let run = run_of(id);
    limited(missing(&run, job.pods(&run.name), job, &JobProgress::default(), existing), id, job, REMEDY)
}

fn limited(batch: Batch, id: &Controller, job: &JobSpec, remedy: &str) -> Batch {
    let fact = || format!("{} {} runs {} at once", id.kind, id.name, counted(job.at_once(), "pod"));
    batch.limit(job.at_once(), fact, remedy)
}

fn missing(
    id: &Controller,
    set: PodSet,
    job: &JobSpec,
    progress: &JobProgress,
    existing: &Existing,
) -> Batch {
    let own = || existing.pods_of(id).iter().map(|it| it.pod);
    let is_active = |pod: &&Pod| pod.phase != Phase::Finished && (!pod.deleting || job.awaits_termination);
    let succeeded = progress.succeeded.max(own().filter(|pod| pod.succeeded).count() as u64);
    let wanted = match job.completions {
        Some(completions) => job.parallelism.min(completions.saturating_sub(succeeded)),
        // Its pods share a queue of work, which one success shows to be empty.
        None if succeeded > 0 => 0,
        None => job.parallelism,
    };
    let count = wanted.saturating_sub(own().filter(is_active).count() as u64);
    if job.is_indexed {
        let held =
            own().filter(|pod| pod.succeeded || is_active(pod)).filter_map(|pod| pod.scheduling().index);
        let taken = held.map(|index| index.into()..=index.into()).chain(progress.ended.iter().cloned());
        let free = gaps(taken.collect(), job.completions.unwrap_or(job.parallelism)).take(count as usize);
        Batch::new(set, free.map(MissingPod::at))
    } else {
        Batch::new(set, (0..count).map(MissingPod::at))
    }
}

/// The numbers below `end` that are in no range, without a step for each that is.
fn gaps(mut taken: Vec<RangeInclusive<u64>>, end: u64) -> impl Iterator<Item = u64> {
    taken.push(end..=end);
    taken.sort_by_key(|range| *range.start());
    let mut next = 0;
    taken.into_iter().flat_map(move |range| {
        let gap = next..end.min(*range.start());
        next = next.max(range.end() + 1);
        gap
    })
}

/// A Job that is in the input makes its own pods. The others' are numbered through the whole set.
pub fn job_set(id: &Controller, spec: &JobSetSpec, existing: &Existing) -> Vec<Batch> {
    let entries = &spec.entries;
    let mut batches = Vec::new();
    let mut earlier_pods = 0;
    for entry in entries {
        let at_once = entry.job.at_once();
        let mut fellows =
            entries.iter().filter(|other| other.job.template.shares_group_with(&entry.job.template));
        let runs_apart = entry.job.template.pod.membership().is_some_and(|it| it.is_sized_by_workload())
            && fellows.clone().any(|other| entry.last_stage < other.first_stage);
        let deferred = fellows.find(|other| other.last_stage < entry.first_stage).map(|awaited| {
            format_smolstr!(
                "JobSet {} creates {} only once {} has completed: give them separate groups, or the size all.",
                id.name,
                entry.name,
                awaited.name
            )
        });
        for index in (0..entry.replicas).take_while(|_| at_once > 0) {
            let set = spec.pods(entry, index);
            let child = id.of_maker(&set.controller);
            if existing.has(&child) {
                continue;
            }
            let batch = missing(&child, set, &entry.job, &JobProgress::default(), existing);
            let mut batch = limited(batch, &child, &entry.job, JOB_SET_REMEDY);
            batch.pods.iter_mut().for_each(|pod| pod.number += earlier_pods + index * at_once);
            batches.push(Batch { runs_apart, deferred: deferred.clone(), ..batch });
        }
        earlier_pods += entry.at_once();
    }
    batches
}
