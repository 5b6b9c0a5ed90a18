//! Jobs that share a group's label, though each has enough pods to make the group whole by itself.
//!
//! Each such Job is a *run* of the group. The pods of one run do not count toward the size of another, which would then start
//! in part. Any other member counts for every run.

use super::fewest_running;
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{GroupName, JOB_SET_LABEL, Name, Pod, WorkloadKind},
};

/// The name of the pod's Job, if that is a run of its own. The Jobs of a JobSet run together.
pub fn run_of<'a>(pod: &'a Pod, ledger: &Ledger) -> Option<&'a Name> {
    pod.membership().filter(|membership| matches!(membership.name, GroupName::Label(_)))?;
    let maker = pod.maker().filter(|maker| maker.is(WorkloadKind::Job))?;
    let size = fewest_running(pod, ledger);
    let is_enough = match ledger.job(&pod.key.namespace, &maker.name) {
        Some(job) => job.at_once() >= size,
        // Its pods may be seen before it is.
        None => ledger.is_gone(&maker.workload(&pod.key.namespace)?),
    };
    (is_enough && size > 1 && !pod.scheduling().labels.contains_key(JOB_SET_LABEL)).then_some(&maker.name)
}

/// Whether the pod counts for this run. Without a run, every pod does.
pub fn counts_for(run: Option<&Name>, pod: &Pod, ledger: &Ledger) -> bool {
    run.is_none_or(|run| run_of(pod, ledger).is_none_or(|own| own == run))
}

/// The pods up to the first that is of a second run.
pub fn first_run<'a>(pods: &'a [Needs], ledger: &Ledger) -> &'a [Needs] {
    let run = pods.iter().find_map(|needs| run_of(&needs.pod, ledger));
    &pods[..pods.iter().take_while(|needs| counts_for(run, &needs.pod, ledger)).count()]
}
