//! One process of the job, and its training loop.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::collectives::Group;
use crate::executor::Executor;
use crate::fault::Plan;
use crate::network::{Network, device};
use crate::pool::Pool;
use crate::queue::{Queue, QueueRunner};
use crate::{Options, model, reshard};

const POOL_THREADS: usize = 2;

/// Tells the launcher this worker's port, and connects to the ports that it answers with.
fn join(options: &Options, rank: usize, faults: &Arc<Plan>) -> Result<Network> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?.port());
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let ports = line.split_whitespace().map(str::parse).collect::<Result<Vec<u16>, _>>()?;
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(1);
    });
    let _region = steptrace::region!("connect", category: Wait);
    Network::connect(rank, &listener, &ports, Duration::from_secs(options.timeout), faults)
}

pub fn run(options: &Options, rank: usize) -> Result<()> {
    let faults = Arc::new(Plan::new(options));
    let network = Arc::new(join(options, rank, &faults)?);
    let workers = Arc::new(Group::new("workers", 0..network.size(), &network));
    let (weights, queue) = (model::initial_weights(options.seed), Arc::new(Queue::default()));
    let graph = Arc::new(model::training_graph(&weights, &queue, &workers, &faults));
    let executor = Executor { graph, pool: Pool::new("executor", POOL_THREADS)?, faults: Arc::clone(&faults) };

    let data_seed = options.seed ^ ((rank as u64 + 1) << 32);
    let runner = QueueRunner::start(&queue, &device(rank), data_seed, options.steps, &faults)?;
    workers.barrier()?;
    for id in 0..options.steps {
        let step = steptrace::step!(id, session: "train");
        faults.before_step(id, &executor.pool);
        let loss = executor.run(id, "loss/all_reduce").inspect_err(|error| step.fail(&error.to_string()))?.values[0];
        step.field("loss", loss);
        if rank == 0 && (id % options.steps.div_ceil(5) == 0 || id + 1 == options.steps) {
            println!("step {id}: loss {loss:.4}");
        }
    }
    runner.stop();

    let _step = steptrace::step!(options.steps, session: "export");
    let hidden = weights.lock().expect("no op panics")[0].clone();
    reshard::tour(&network, &hidden)
}
