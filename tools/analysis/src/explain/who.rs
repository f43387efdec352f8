//! How findings name a process.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use steptrace_decode::Run;

use crate::json;

/// A process. It displays as `rank 2`, or as the program and pid of one without a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Who {
    /// Its place in [`Run::processes`].
    #[serde(skip)]
    pub index: usize,
    /// Its rank. A helper has none.
    pub rank: Option<u64>,
    /// The id of its recording.
    #[serde(serialize_with = "json::hex")]
    pub process: u64,
    /// The rank that a helper inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helps: Option<u64>,
    #[serde(skip)]
    label: Option<Arc<str>>,
}

impl Who {
    /// The process at this place in the run.
    pub fn of(run: &Run, index: usize) -> Self {
        let description = run.processes()[index].description();
        let label = description.rank.is_none().then(|| description.label().into());
        Self { index, rank: description.rank, process: description.id, helps: description.helps, label }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank {
            Some(rank) => write!(out, "rank {rank}"),
            None => out.write_str(self.label.as_deref().unwrap_or("")),
        }
    }
}
