//! The folder of one process's recording, seen from outside that process.
//!
//! The recorder, the decoder and the tool all ask the same things of such a folder: whose it is
//! ([`Head`]), whether that process still writes to it ([`life`]), how much room it takes
//! ([`bytes_on_disk`]), and to remove it ([`remove`]).
//!
//! The recorder asks from inside its host, also in a forked child. So nothing here reads the
//! environment, takes a lock of the process, or waits on a pipe.

mod data_folder;
pub mod family;
mod file_system;
mod files;
mod forks;
mod head;
mod hold;
mod life;
mod origin;
mod word_file;

pub use data_folder::{is_empty, remove_half_made};
pub use file_system::FileSystem;
pub use files::{bytes_on_disk, open_plain, remove, ring_files};
pub use forks::{ForkCounter, loss_if_recycled, recycle};
pub use head::{Head, Witness};
pub use hold::Hold;
pub use life::{Life, is_stopped, life};
pub use origin::origin_of;
pub use word_file::{WordFile, read_at};
