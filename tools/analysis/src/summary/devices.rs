//! How each device spent the time from its first work to its last.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::Serialize;
use steptrace_decode::{Batch, EventKind, Flags, Process, Run};

use super::active::lock;
use crate::coverage::Coverage;
use crate::device::Use;
use crate::explain::Who;

/// One device of one process. Each time is the length of a union over the device's streams.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceTimes {
    /// Its name.
    pub device: Box<str>,
    /// The process that used it.
    #[serde(flatten)]
    pub who: Who,
    /// From the start of its first work to the end of its last.
    pub wall_ns: u64,
    /// In kernels that compute.
    pub compute_ns: u64,
    /// In the kernels of collectives and sends.
    pub communication_ns: u64,
    /// In both at once.
    pub overlap_ns: u64,
    /// In copies.
    pub memcpy_ns: u64,
    /// In memsets.
    pub memset_ns: u64,
    /// In none of these.
    pub idle_ns: u64,
    /// Whether the times were measured at sample points.
    pub estimated: bool,
}

/// When one device was in each [`Use`].
struct Busy {
    uses: [Coverage; Use::COUNT],
    first_ns: u64,
    last_ns: u64,
}

impl Default for Busy {
    fn default() -> Self {
        Self { uses: Default::default(), first_ns: u64::MAX, last_ns: 0 }
    }
}

impl Busy {
    fn reach(&mut self, first_ns: u64, last_ns: u64) {
        (self.first_ns, self.last_ns) = (self.first_ns.min(first_ns), self.last_ns.max(last_ns));
    }

    fn into_times(self, device: Box<str>, who: Who) -> DeviceTimes {
        let Self { uses, first_ns, last_ns } = self;
        let [compute, communication, memcpy, memset] = uses.map(|coverage| coverage.finish().within(first_ns, last_ns));
        let any = compute.with(&communication).with(&memcpy).with(&memset);
        DeviceTimes {
            device,
            who,
            wall_ns: last_ns - first_ns,
            compute_ns: compute.length_ns(),
            communication_ns: communication.length_ns(),
            overlap_ns: compute.overlap_ns(&communication),
            memcpy_ns: memcpy.length_ns(),
            memset_ns: memset.length_ns(),
            idle_ns: last_ns - first_ns - any.length_ns(),
            estimated: !any.is_exact,
        }
    }
}

/// The device work that one thread has seen of a process, by device.
#[derive(Default)]
pub(super) struct DeviceShare(BTreeMap<Box<str>, Busy>);

impl DeviceShare {
    pub(super) fn add(&mut self, batch: &Batch<'_>) {
        if !batch.process().may_have(EventKind::DeviceWork) {
            return;
        }
        for at in (0..batch.len()).filter(|&at| batch.kinds()[at] == EventKind::DeviceWork) {
            let work = batch.event(at);
            let has_times = !work.flags().intersects(Flags::INCOMPLETE) && work.start_ns() < work.end_ns();
            let Some(used) = Use::of(work.category()).filter(|_| has_times) else { continue };
            let busy = match self.0.get_mut(work.device()) {
                Some(busy) => busy,
                None => self.0.entry(work.device().into()).or_default(),
            };
            busy.reach(work.start_ns(), work.end_ns());
            busy.uses[used as usize].add(work.start_ns(), work.end_ns());
        }
    }
}

/// Joins the threads' shares of each process, and keeps only the lengths.
pub(super) struct Devices<'a> {
    run: &'a Run,
    unfinished: Mutex<BTreeMap<usize, DeviceShare>>,
    times: Mutex<Vec<DeviceTimes>>,
}

impl<'a> Devices<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        Self { run, unfinished: Mutex::default(), times: Mutex::default() }
    }

    pub(super) fn add_share(&self, process: &Process, share: DeviceShare) {
        for (device, part) in share.0 {
            let mut unfinished = lock(&self.unfinished);
            let busy = unfinished.entry(process.index()).or_default().0.entry(device).or_default();
            busy.reach(part.first_ns, part.last_ns);
            busy.uses.iter_mut().zip(part.uses).for_each(|(all, part)| all.merge(part));
        }
    }

    pub(super) fn finish_process(&self, process: &Process) {
        let share = lock(&self.unfinished).remove(&process.index()).unwrap_or_default();
        for (device, busy) in share.0 {
            let times = busy.into_times(device, Who::of(self.run, process.index()));
            lock(&self.times).push(times);
        }
    }

    /// By process, and then by name.
    pub(super) fn into_times(self) -> Vec<DeviceTimes> {
        let mut times = std::mem::take(&mut *lock(&self.times));
        times.sort_by(|one, other| (one.who.index, &one.device).cmp(&(other.who.index, &other.device)));
        times
    }
}
