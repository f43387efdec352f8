//! One process of the job, and its training loop.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use steptrace_publish::{GraphSpec, RunOptions, Session, SessionOptions, SharedRunMetadata, TraceLevel};

use crate::collectives::Group;
use crate::executor::Executor;
use crate::fault::Plan;
use crate::network::{Network, device};
use crate::pool::Pool;
use crate::publisher::{self, FilePublisher};
use crate::queue::{Queue, QueueRunner};
use crate::{Options, model, reshard};

const POOL_THREADS: usize = 2;
const PUBLISH_EVERY: u64 = 25;
const LOSS: &str = "loss/all_reduce";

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

fn training_session(options: &Options, rank: usize) -> Session {
    let Some(folder) = options.publish.clone() else { return Session::new("train", SessionOptions::new()) };
    Session::new("train", SessionOptions::new().timeline_step(PUBLISH_EVERY))
        .publisher_factory(move |_| Box::new(FilePublisher { folder: folder.clone(), rank }))
}

pub fn run(options: &Options, rank: usize) -> Result<()> {
    let faults = Arc::new(Plan::new(options));
    let network = Arc::new(join(options, rank, &faults)?);
    let workers = Arc::new(Group::new("workers", 0..network.size(), &network));
    let (weights, queue) = (model::initial_weights(options.seed), Arc::new(Queue::default()));
    let graph = Arc::new(model::training_graph(&weights, &queue, &workers, &faults));
    let executor = Executor { graph, pool: Pool::new("executor", POOL_THREADS)?, faults: Arc::clone(&faults) };

    let session = training_session(options, rank);
    let training = session.register(GraphSpec::new().ops(executor.graph.ops()).fetches([LOSS]));

    let shared = options.publish.as_ref().map(|_| SharedRunMetadata::new());
    let runner = QueueRunner::new(&queue, &device(rank), shared.clone());
    let feeding = runner.start(options.seed ^ ((rank as u64 + 1) << 32), options.steps, &faults)?;
    workers.barrier()?;
    for id in 0..options.steps {
        let is_last = id + 1 == options.steps;
        // A traced step returns its RunMetadata, whether or not STEPTRACE is set.
        let is_traced = is_last && options.publish.is_some();
        let level = if is_traced { TraceLevel::Full } else { TraceLevel::None };
        let step = training.begin_step(id, &RunOptions::new().trace(level).output_partition_graphs(is_traced));
        faults.before_step(id, &executor.pool);
        let loss = executor.run(id, LOSS).inspect_err(|error| step.fail(&error.to_string()))?.values[0];
        step.field("loss", loss);
        if let Some((metadata, folder)) = step.finish().zip(options.publish.as_ref()) {
            publisher::write(folder, rank, "last", &metadata);
        }
        if rank == 0 && (id % options.steps.div_ceil(5) == 0 || is_last) {
            println!("step {id}: loss {loss:.4}");
        }
    }
    runner.stop(options.steps + 1, feeding);
    if let Some((shared, folder)) = shared.zip(options.publish.as_ref()) {
        publisher::write(folder, rank, "input", &shared.snapshot());
    }
    anyhow::ensure!(session.flush(Duration::from_secs(options.timeout)), "the publisher did not finish");

    let _step = steptrace::step!(options.steps, session: "export");
    let hidden = weights.lock().expect("no op panics")[0].clone();
    reshard::tour(&network, &hidden)
}
