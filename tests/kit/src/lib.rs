//! Runs test scenarios in their own processes, and collects what they recorded.
//!
//! A process has one recording, so a test that records starts its own binary again:
//!
//! ```ignore
//! #[test]
//! fn a_region_is_recorded() {
//!     let recorded = Scenario::new().run(|| steptrace::region!("load").end());
//!     assert_eq!(recorded.decode().names(), ["load"]);
//! }
//! ```

mod decoded;
pub mod floor;
#[cfg(target_os = "linux")]
pub mod mounts;
mod needs;
pub mod packed;
mod scenario;
pub mod synthetic;
mod tmux;

pub use decoded::{Decoded, OwnedEvent};
pub use needs::{announce, lacks, lacks_program, lacks_under, wait_until};
pub use scenario::{Recorded, Running, Scenario, command};
pub use tmux::Tmux;
