//! A step's executions by device. Its nodes become messages one at a time, so it can be written in little memory.

use std::io::{self, Write};
use std::sync::PoisonError;

use rustc_hash::{FxHashMap, FxHashSet};

use super::node::Execution;
use super::proto::{DeviceStepStats, StepStats};
use super::reflect::{Field, MadeOnDemand, Reflect};
use super::store::Store;

struct Device<'a> {
    /// Its message, without the nodes.
    bare: DeviceStepStats,
    executions: Vec<&'a Execution<'a>>,
}

/// What becomes a `StepStats`.
pub(super) struct Timeline<'a> {
    store: &'a Store,
    devices: Vec<Device<'a>>,
}

fn bare_device(store: &Store, device: &str, executions: &[&Execution<'_>]) -> DeviceStepStats {
    // A thread that was renamed has its latest name.
    let (mut seen, mut names) = (FxHashSet::default(), FxHashMap::default());
    for index in executions.iter().rev().map(|execution| execution.node.thread) {
        if !seen.contains(&index) {
            seen.insert(index);
            let thread = &store.threads[index as usize];
            names.entry(thread.os_id).or_insert(&store.texts[thread.name]);
        }
    }
    let named = |(id, name): (u32, &str)| (id, if name.is_empty() { format!("thread {id}") } else { name.to_owned() });
    DeviceStepStats {
        device: device.to_owned(),
        node_stats: Vec::new(),
        thread_names: names.into_iter().map(named).collect(),
    }
}

impl<'a> Timeline<'a> {
    pub(super) fn new(store: &'a Store, executions: &'a [Execution<'a>]) -> Self {
        let mut devices = FxHashMap::default();
        for run in executions.chunk_by(|one, other| one.device_id() == other.device_id()) {
            devices.entry(run[0].device_id()).or_insert_with(|| (run[0].device(), Vec::new())).1.extend(run);
        }
        let mut devices: Vec<_> = devices.into_values().collect();
        devices.sort_by_key(|&(name, _)| name);
        let device =
            |(name, executions): (_, Vec<_>)| Device { bare: bare_device(store, name, &executions), executions };
        Self { store, devices: devices.into_iter().map(device).collect() }
    }

    pub(super) fn into_message(self) -> StepStats {
        let with_nodes = |device: Device<'_>| DeviceStepStats {
            node_stats: device.executions.iter().map(|execution| execution.to_stats()).collect(),
            ..device.bare
        };
        StepStats { dev_stats: self.devices.into_iter().map(with_nodes).collect() }
    }

    /// Writes the message, and returns its length. It fails if that is more than `room`.
    pub(super) fn write(&self, out: &mut dyn Write, room: usize) -> io::Result<usize> {
        let mut encoder = self.store.encoder.lock().unwrap_or_else(PoisonError::into_inner);
        self.devices.iter().try_fold(0, |written, device| {
            Ok(written + encoder.device(out, room - written, device.bare.clone(), &device.executions)?)
        })
    }
}

impl Reflect for Timeline<'_> {
    fn fields(&self) -> Vec<(&'static str, Field<'_>)> {
        let devices = Field::List(self.devices.iter().map(|device| Field::Message(device)).collect());
        Vec::from_iter((!devices.is_default()).then_some(("dev_stats", devices)))
    }
}

impl Reflect for Device<'_> {
    fn fields(&self) -> Vec<(&'static str, Field<'_>)> {
        // A device always has a name and a node.
        let mut fields = self.bare.fields();
        fields.insert(1, ("node_stats", Field::Messages(self)));
        fields
    }
}

impl MadeOnDemand for Device<'_> {
    fn messages(&self) -> Box<dyn Iterator<Item = Box<dyn Reflect>> + '_> {
        Box::new(self.executions.iter().map(|execution| Box::new(execution.to_stats()) as Box<dyn Reflect>))
    }
}
