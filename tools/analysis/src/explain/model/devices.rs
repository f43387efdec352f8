//! How devices spent a step, and what that step is bound by.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::{Total, Who};

/// What a device's time can go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// It computes.
    Device,
    /// It only communicates, or is idle while its host does.
    Communication,
    /// It only copies or fills memory.
    Copies,
    /// It is idle while its host waits for input.
    Input,
    /// It is idle while its host does anything else.
    Launches,
    /// It is idle, although its next work has been launched.
    Queued,
}

/// How a device spent its turn for a step. The six times after `duration_ns` add up to that.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceTurn {
    /// Its name.
    pub device: Arc<str>,
    /// The process that used it.
    #[serde(flatten)]
    pub who: Who,
    /// What took most of the turn.
    pub by: Limit,
    /// From the end of earlier steps' work to the end of the step and of its own work.
    pub duration_ns: u64,
    /// Computing.
    pub compute_ns: u64,
    /// In [`Limit::Communication`].
    pub communication_ns: u64,
    /// In [`Limit::Copies`].
    pub copies_ns: u64,
    /// In [`Limit::Input`].
    pub input_ns: u64,
    /// In [`Limit::Launches`].
    pub launches_ns: u64,
    /// In [`Limit::Queued`].
    pub queued_ns: u64,
    /// The part of `compute_ns` in which it communicated too.
    pub overlap_ns: u64,
    /// The part of `communication_ns` before the last rank's kernel began.
    pub early_ns: u64,
    /// How many kernels computed.
    pub kernels: u64,
    /// The median of their times.
    pub median_kernel_ns: u64,
}

impl DeviceTurn {
    /// `duration_ns`, and the six times that add up to it.
    pub fn times(&self) -> [u64; 7] {
        [
            self.duration_ns,
            self.compute_ns,
            self.communication_ns,
            self.copies_ns,
            self.input_ns,
            self.launches_ns,
            self.queued_ns,
        ]
    }

    /// The time of each limit, the largest first.
    pub fn limits(&self) -> [(Limit, u64); 6] {
        let mut all = [
            (Limit::Device, self.compute_ns),
            (Limit::Communication, self.communication_ns),
            (Limit::Copies, self.copies_ns),
            (Limit::Input, self.input_ns),
            (Limit::Launches, self.launches_ns),
            (Limit::Queued, self.queued_ns),
        ];
        all.sort_by_key(|&(_, ns)| Reverse(ns));
        all
    }
}

/// What a step with device work is bound by.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bound {
    /// What took most of the time of the device that sets the pace.
    pub by: Limit,
    /// That device.
    pub device: Arc<str>,
    /// Its process, which is the one that spent least time in communication.
    #[serde(flatten)]
    pub who: Who,
    /// The kernels or the host's ops that took most of that time.
    pub largest: Vec<Total>,
    /// If the device binds, the host's ops whose kernels took most of its time.
    pub launched_by: Vec<Total>,
    /// Every device.
    pub devices: Vec<DeviceTurn>,
    /// The same in a few sentences.
    pub text: String,
}

impl Bound {
    /// At most so many of the devices, in order. Those that waited least for others are the ones to look at.
    pub fn busiest(&self, most: usize) -> Vec<&DeviceTurn> {
        let mut devices: Vec<_> = self.devices.iter().collect();
        devices.sort_by_key(|turn| turn.communication_ns);
        devices.truncate(most);
        devices.sort_by_key(|turn| (turn.who.index, &turn.device));
        devices
    }
}
