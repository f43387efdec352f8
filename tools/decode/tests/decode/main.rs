//! Tests of the decoder, on recordings whose times are known.

mod batches;
mod clock;
mod index;
mod open_spans;
mod tail;

use std::path::Path;

use steptrace_decode::{Catalog, Run};

fn load(dir: impl AsRef<Path>) -> Run {
    Catalog::open([dir]).unwrap().load_newest()
}
