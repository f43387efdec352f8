//! The folder of one process's recording, seen from outside that process.
//!
//! The recorder, the decoder and the tool all ask the same things of such a folder: whose it is
//! ([`Head`]), whether that process still writes to it ([`life`]), how much room it takes
//! ([`bytes_on_disk`]), and to remove it ([`remove`]).
//!
//! The recorder asks from inside its host, also in a forked child. So nothing here reads the
//! environment, takes a lock of the process, raises a signal, or waits on a pipe.

mod files;
mod head;
mod life;

pub use files::{bytes_on_disk, open_plain, remove};
pub use head::Head;
pub use life::{Life, life};
