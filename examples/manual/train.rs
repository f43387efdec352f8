//! A training loop that is slow now and then. docs/walkthrough.md finds out why.

mod work;

use steptrace::prelude::*;
use work::work_for_micros;

fn main() {
    let most_tokens = std::env::args().nth(1).map_or(u64::MAX, |text| text.parse().expect("a number of tokens"));
    for id in 0..100 {
        let step = step!(id);
        let tokens = load(id).min(most_tokens);
        step.field("tokens", tokens);
        forward(tokens);
        let _backward = region!("backward", category: Backward);
        work_for_micros(8 * tokens);
    }
}

fn forward(tokens: u64) {
    let _forward = region!("forward", category: Forward);
    {
        let _op = activity!("attention", "Attention", tokens = tokens);
        work_for_micros(tokens * tokens / 100);
    }
    let _op = activity!("dense", "MatMul");
    work_for_micros(3 * tokens);
}

/// Returns the length of the batch's longest document.
fn load(batch: u64) -> u64 {
    let _load = region!("load", category: Input);
    work_for_micros(1000);
    if [23, 41, 67, 92].contains(&batch) { 4096 } else { 512 }
}
