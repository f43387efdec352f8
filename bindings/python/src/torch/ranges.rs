//! Records the ranges of `record_function`, the user's and torch's own, at level 1.

use std::sync::OnceLock;

use super::libtorch::{Callback, Libtorch, Observer, RecordFunction, Scope};
use super::site::Site;
use super::{autograd, observer};
use crate::library::{self, steptrace_span as Span};

static SITE: OnceLock<Site> = OnceLock::new();

/// Whether the hooks in Python record the same time under a better name, which a range inside would hide.
fn is_recorded_otherwise(name: &[u8]) -> bool {
    const STARTS: [&str; 7] =
        ["enumerate(DataLoader)#", "Optimizer.step#", "ProfilerStep#", "gloo:", "nccl:", "mpi:", "xccl:"];
    const ENDS: [&str; 2] = ["DataParallel.forward", "(dynamo_timed)"];
    STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
        || ENDS.iter().any(|end| name.ends_with(end.as_bytes()))
}

unsafe extern "C" fn start(result: *mut *mut Observer, function: *const RecordFunction) -> *mut *mut Observer {
    let begin = || -> Option<Span> {
        // A range alone makes no recording: libraries have them too.
        let torch = Libtorch::get().filter(|_| library::has_started())?;
        // SAFETY: these are a callback's arguments.
        let name = Some(unsafe { torch.name(function) }).filter(|name| !is_recorded_otherwise(name.to_bytes()))?;
        observer::end_strays();
        autograd::follow(torch);
        Some(SITE.get()?.begin(&[name]))
    };
    // SAFETY: as above.
    unsafe { observer::hand_over(result, begin().unwrap_or_default()) }
}

pub(super) fn add_callback(torch: &Libtorch) {
    if SITE.set(Site::new(library::STEPTRACE_KIND_REGION, 1, None, Some(c"name"))).is_ok() {
        (torch.add_for_process)(Callback::new(Some(start), observer::end, &[Scope::Range]));
    }
}
