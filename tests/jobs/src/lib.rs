//! Simulates jobs with known faults, and scores what `explain` says of them.
//!
//! A seed gives a [`Job`]: a shape, noise, the costs that healthy jobs have too, at most one fault, and what its
//! recording loses. The job runs in simulated time, with and without its fault, which gives the right answer. A
//! [`Verdict`] compares the JSON of `explain` with that, and [`Scores`] adds up verdicts. Nothing here shares code or
//! thresholds with `explain`.

mod answer;
mod cost;
mod job;
mod op;
mod random;
mod recording;
mod scores;
mod shapes;
mod simulation;
mod verdict;

use serde_json::Value as Json;
use steptrace_analysis::explain;
use steptrace_decode::{Context, Run, Selection};

pub use answer::Miss;
pub use job::Job;
pub use scores::{Scores, Share, Tally};
pub use verdict::Verdict;

impl Job {
    /// The job's recordings as the tool would read them.
    pub fn read(&self) -> Run {
        let mut run = Run::from_images(self.images()).expect("the recordings are whole");
        run.align_hosts();
        run
    }

    /// What `explain --json` says of the job.
    pub fn explain(&self) -> Json {
        let run = self.read();
        let context = Context::default().with_threads(1);
        let explanation = explain::explain(&run, &Selection::default(), &context, &Default::default());
        serde_json::to_value(explanation.expect("explain has an answer")).expect("it is JSON")
    }
}
