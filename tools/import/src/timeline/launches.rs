//! What the calls to a device's runtime did, by their correlation ids. A trace has a call and its work far apart.

/// A device, and one of its streams or all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) device: u32,
    pub(crate) stream: Option<u32>,
}

/// What the device says about a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub(crate) correlation: u64,
    pub(crate) target: Target,
    /// If not, the call has only waited for the target.
    pub(crate) is_on_device: bool,
    pub(crate) is_copy: bool,
    /// Whether the call returns only once the work is done, whatever its name.
    pub(crate) blocks_host: bool,
}

/// A call that can launch work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostCall {
    pub(crate) correlation: u64,
    pub(crate) at_ns: i64,
    pub(crate) track: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Launches {
    pub(crate) calls: Vec<HostCall>,
    pub(crate) works: Vec<Work>,
}

pub(crate) fn device_name(number: u32) -> String {
    format!("/device:GPU:{number}")
}

impl Launches {
    /// Must come before any search.
    pub(crate) fn sort(&mut self) {
        self.calls.sort_unstable_by_key(|call| (call.correlation, call.at_ns));
        self.works.sort_by_key(|work| work.correlation);
        self.works.dedup_by_key(|work| work.correlation);
    }

    pub(crate) fn call(&self, correlation: u64) -> Option<&HostCall> {
        let first = self.calls.partition_point(|call| call.correlation < correlation);
        self.calls.get(first).filter(|call| call.correlation == correlation)
    }

    pub(super) fn work(&self, correlation: u64) -> Option<&Work> {
        self.works.binary_search_by_key(&correlation, |work| work.correlation).ok().map(|at| &self.works[at])
    }

    /// The work of the latest call that had any, or else of the first.
    pub(super) fn work_before(&self, correlation: u64) -> Option<&Work> {
        self.works.get(self.works.partition_point(|work| work.correlation < correlation).saturating_sub(1))
    }
}
