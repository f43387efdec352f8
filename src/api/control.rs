//! What a program can ask of its own recorder while it runs.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::os;
use crate::runtime::collector::{Collector, Registered};
use crate::runtime::gate::COMPILED_IN;
use crate::runtime::{lifecycle, process, registry, thread};
use crate::store::settings::{Error, Filter};
use crate::store::snapshot::Snapshot;
use crate::store::value::{AsName, name_id};

/// The folder of this process's recording, or `None` if it has none.
pub fn recording_folder() -> Option<&'static Path> {
    lifecycle::settle();
    process::recording()?.home()
}

/// Copies what this process has recorded to a new `folder`, which the tool reads like any recording.
///
/// With `last`, the copy reaches at least that far back and not much further. Open spans are always
/// included. Other threads go on recording meanwhile.
///
/// ```no_run
/// steptrace::snapshot("before-restart", Some(std::time::Duration::from_secs(10)))?;
/// # Ok::<(), steptrace::Error>(())
/// ```
///
/// # Errors
///
/// If the process is not recording, or if `folder` holds something or cannot be written.
pub fn snapshot(folder: impl AsRef<Path>, last: Option<Duration>) -> Result<(), Error> {
    lifecycle::settle();
    let (folder, recording) = (folder.as_ref(), process::recording().ok_or_else(Error::not_recording)?);
    let since_ns =
        last.map_or(0, |last| os::monotonic_ns().saturating_sub(last.as_nanos().try_into().unwrap_or(u64::MAX)));
    let written = (|| {
        let folder = std::path::absolute(folder)?;
        let (parent, name) = folder.parent().zip(folder.file_name()).ok_or(io::ErrorKind::AlreadyExists)?;
        let folder = os::prepare_data_folder(parent)?.join(name);
        Snapshot::write(recording, &folder, since_ns, u64::MAX, &[])?.finish()
    })();
    written.map(drop).map_err(|error| Error::io(folder, error))
}

/// Adds a collector, which from now on gets the events that `filter` wants.
///
/// Any thread may do so at any time, whether or not `STEPTRACE` is set.
pub fn register(collector: impl Collector, filter: Filter) -> Registration {
    lifecycle::prepare_for_events();
    let entry = Arc::new(Registered { collector: Box::new(collector), filter, panicked: AtomicBool::new(false) });
    registry::change(|registry| registry.custom.push(Arc::clone(&entry)));
    Registration(Arc::downgrade(&entry))
}

/// A registered collector. Dropping this leaves it registered.
pub struct Registration(std::sync::Weak<Registered>);

impl Registration {
    /// Removes the collector. It still gets the rest of the spans that it saw begin.
    ///
    /// It is dropped by this call, or by a later change of the registry if another thread or an open
    /// span still refers to it.
    pub fn remove(self) {
        registry::change(|registry| registry.custom.retain(|entry| Arc::as_ptr(entry) != self.0.as_ptr()));
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Registration").finish_non_exhaustive()
    }
}

/// Changes what the ring recorder keeps. It does nothing unless the process has a recording.
///
/// Spans that are open still end, whatever the new filter says.
pub fn set_filter(filter: Filter) {
    if lifecycle::settle() && process::recording().is_some() && filter != registry::recorder_filter() {
        registry::set_recorder_filter(filter);
    }
}

/// Names this thread in recordings. Until then it has the name that it was spawned with.
pub fn set_thread_name(name: impl AsName) {
    if COMPILED_IN {
        let id = name_id(name.name_value()).unwrap_or(0);
        thread::with_state(|state| state.change_identity(|thread| thread.name = id));
    }
}

/// Sets the device of this thread's later activities, unless they name their own.
///
/// Until then it is `/job:localhost/replica:0/task:RANK/device:CPU:0`.
pub fn set_thread_device(device: impl AsName) {
    if COMPILED_IN {
        let id = name_id(device.name_value()).unwrap_or(0);
        thread::with_state(|state| state.change_identity(|thread| thread.device = id));
    }
}
