//! A server that answers requests in batches. Request 130 has a long prompt, which delays its whole batch.

mod work;

use steptrace::prelude::*;
use steptrace::{DetachedSpan, DetachedStep};
use work::work_for_micros;

struct Request {
    tokens: u64,
    // Fields drop in this order, so the wait ends before its step does.
    waiting: DetachedSpan,
    _step: DetachedStep,
}

fn accept(id: u64, tokens: u64) -> Request {
    let step = step!(id, session: "request", tokens = tokens);
    let waiting = region!("in_batch", category: Wait).detach();
    Request { tokens, waiting, _step: step.detach() }
}

fn run_batch(id: u64, requests: Vec<Request>) {
    let _batch = step!(id, session: "batch", batch_size = requests.len());
    for request in &requests {
        let _op = activity!("prefill", "Prefill", tokens = request.tokens);
        work_for_micros(50 * request.tokens);
    }
    let answered = schedule!("answer");
    requests.into_iter().for_each(|request| request.waiting.follows(answered));
}

fn main() {
    let mut ids = 0..;
    for batch in 0..60 {
        let arrived = ids.by_ref().take(2 + 2 * (batch as usize % 3));
        run_batch(batch, arrived.map(|id| accept(id, if id == 130 { 8000 } else { 20 })).collect());
    }
}
