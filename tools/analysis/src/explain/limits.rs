//! Every threshold that decides a verdict. The manual states each once.

/// A delay counts only if it is more than this share of a typical step.
pub(super) const LEAST_SHARE: f64 = 0.1;
/// Any thread can be held up for this long, so a cause must cost the run more.
pub(super) const HICCUP_NS: f64 = 5e6;
/// A busy scheduler can keep a thread from its processor for this long. Where the recording shows that the thread did
/// not run, a shorter delay counts only if it comes regularly.
pub(super) const SCHEDULER_NS: f64 = 20e6;
/// The run's noise reaches this many times as far above the median as its ordinary steps' 95th percentile.
pub(super) const NOISE_FACTOR: f64 = 4.0;
/// It ends below a step that is this many times as far above the median as the next slowest.
pub(super) const APART_FACTOR: f64 = 3.0;
/// So many slow steps in a row are a change of level. A rank must be slow in twice as many to be always slow.
pub(super) const IN_A_ROW: usize = 5;
/// Slow steps in a row are no change of level if chance would line them up in more than this share of runs.
pub(super) const CHANCE: f64 = 0.001;
/// A call into a device's runtime that takes longer than this can have waited for the device.
pub(super) const BLOCKED_CALL_NS: u64 = 100_000;
/// A finding names a rank if this share of the loss is that rank's.
pub(super) const MOST: f64 = 0.75;
/// The ops of a process that is slow as a whole are slowed alike, within this factor.
pub(super) const ALIKE: f64 = 2.0;
