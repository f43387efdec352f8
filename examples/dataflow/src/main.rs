//! A small dataflow runtime, as a guide to instrumenting one with steptrace.
//!
//! Worker processes train a multilayer perceptron together, each on its own generated data.
//!
//! | Module | Shows |
//! |---|---|
//! | `worker` | Sessions, steps and run options |
//! | `publisher` | Sampled steps, written to files |
//! | `executor`, `pool` | Registered ops, their outputs and memory, and flows between threads |
//! | `network`, `collectives` | Both sides of a transfer, and collectives |
//! | `queue` | Waiting for input, and a background runner with shared metadata |
//! | `reshard` | Regions whose names are chosen at run time |
//! | `fault` | Faults to try `steptrace explain` on |

mod collectives;
mod executor;
mod fault;
mod launcher;
mod model;
mod network;
mod pool;
mod publisher;
mod queue;
mod reshard;
mod tensor;
mod worker;

use clap::Parser;

/// Trains a small network in several processes
#[derive(Parser, Clone, Debug)]
struct Options {
    /// How many worker processes to start
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=16))]
    workers: u8,
    /// How many steps to train for
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(4..))]
    steps: u64,
    /// Chooses the data, and where and when a fault strikes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write sampled steps, the last step's RunMetadata and the queue runner's to this folder
    #[arg(long, value_name = "FOLDER")]
    publish: Option<std::path::PathBuf>,
    /// Plant a fault
    #[arg(long)]
    fault: Option<fault::Kind>,
    /// Plant an op that takes longer than the fault, but that no step waits for
    #[arg(long)]
    decoy: bool,
    /// Give up on a silent peer after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
    /// Be this worker. The launcher sets it
    #[arg(long, hide = true)]
    rank: Option<usize>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    match options.rank {
        Some(rank) => worker::run(&options, rank),
        None => launcher::run(&options),
    }
}
