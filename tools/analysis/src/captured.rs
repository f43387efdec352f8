//! The step that a command means when its input is a capture.

use steptrace_decode::{Run, StepChoice};

/// The step that the run's capture is for. Of several processes' captures, it is the longest.
pub fn step(run: &Run) -> Option<StepChoice> {
    let captured: Vec<_> =
        run.processes().iter().map(|process| process.description().captured.as_ref()).collect::<Option<_>>()?;
    let mut step = captured.iter().max_by_key(|captured| captured.duration_ns)?.step.clone();
    // A serial means nothing in another process.
    step.serial = step.serial.filter(|_| captured.len() == 1);
    Some(step)
}
