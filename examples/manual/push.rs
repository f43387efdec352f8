//! A runtime that pushes records through operators. No scope is an epoch, but each record knows its own.

mod work;

use std::sync::mpsc::sync_channel;

use steptrace::prelude::*;
use work::work_for_micros;

fn main() {
    let (sender, receiver) = sync_channel(0);
    let source = std::thread::spawn(move || {
        for epoch in (0..30u64).flat_map(|epoch| [epoch; 4]) {
            let parse = activity!("parse", "Map", step: epoch);
            work_for_micros(1000);
            parse.end();
            sender.send((epoch, schedule!("record", step: epoch))).expect("the sink is running");
        }
    });
    for (epoch, flow) in receiver {
        let _op = activity!("count", "Reduce", step: epoch, follows: flow);
        work_for_micros(if epoch == 17 { 100_000 } else { 200 });
    }
    source.join().expect("the source ends well");
}
