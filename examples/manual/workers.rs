//! Worker threads that share each step. One shard of step 12 is far too large.

mod work;

use steptrace::prelude::*;
use steptrace::{Flow, StepContext};
use work::work_for_micros;

fn scan(rows: u64, context: StepContext, handed_over: Flow) -> Flow {
    let _in_step = context.enter();
    let scan = region!("scan", follows: handed_over, rows = rows);
    work_for_micros(rows);
    scan.flow()
}

fn main() {
    for id in 0..30 {
        let step = step!(id);
        let (context, flow) = (step.context(), schedule!("shards"));
        let shards = [5_000, if id == 12 { 400_000 } else { 5_000 }];
        for worker in shards.map(|rows| std::thread::spawn(move || scan(rows, context, flow))) {
            let join = region!("join", category: Wait);
            join.follows(worker.join().expect("the worker ends well"));
        }
    }
}
