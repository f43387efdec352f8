//! Sessions, which make a publisher for each of their graphs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use steptrace::Name;

use crate::graph::{Graph, GraphSpec};
use crate::options::SessionOptions;
use crate::publisher::{GraphInfo, Publisher};
use crate::queue::{Ledger, PublishCounts};

type Factory = dyn Fn(&GraphInfo<'_>) -> Box<dyn Publisher> + Send + Sync;

/// A named set of graphs with common options. Its clones are the same session.
///
/// Steps join across processes on their session's name and their id.
#[derive(Clone)]
pub struct Session {
    pub(crate) name: Name,
    pub(crate) options: SessionOptions,
    pub(crate) factory: Option<Arc<Factory>>,
    pub(crate) ledger: Arc<Ledger>,
}

impl Session {
    /// A session that publishes nothing.
    pub fn new(name: &str, options: SessionOptions) -> Self {
        Self { name: Name::new(name), options, factory: None, ledger: Arc::default() }
    }

    /// Has `factory` make the publisher of each graph that is registered from now on.
    ///
    /// ```
    /// use std::time::Duration;
    /// use steptrace_publish::{GraphSpec, Publisher, RunOptions, Session, SessionOptions, StepInfo, StepStats};
    ///
    /// struct Print;
    ///
    /// impl Publisher for Print {
    ///     fn publish_stats(&self, step: &StepInfo, stats: &StepStats) {
    ///         println!("step {} ran on {} devices", step.id, stats.dev_stats.len());
    ///     }
    /// }
    ///
    /// let session = Session::new("train", SessionOptions::new().timeline_step(100)).publisher_factory(|_| Box::new(Print));
    /// let graph = session.register(GraphSpec::new());
    /// for id in 0..300 {
    ///     let _step = graph.begin_step(id, &RunOptions::new());
    ///     let _op = steptrace::activity!("dense", "MatMul");
    /// }
    /// session.flush(Duration::from_secs(5));
    /// ```
    #[must_use]
    pub fn publisher_factory(
        self,
        factory: impl Fn(&GraphInfo<'_>) -> Box<dyn Publisher> + Send + Sync + 'static,
    ) -> Self {
        Self { factory: Some(Arc::new(factory)), ..self }
    }

    /// The session's name.
    pub fn name(&self) -> &'static str {
        self.name.as_str()
    }

    /// Registers a graph, and makes its publisher.
    pub fn register(&self, spec: GraphSpec) -> Graph {
        Graph::new(self.clone(), spec)
    }

    /// Waits until the publishers have taken all that is queued, and returns whether they did in time.
    ///
    /// Nothing else ever waits for them, so call this before the program exits.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.ledger.wait_until_idle(timeout)
    }

    /// What became of the collected steps so far.
    pub fn counts(&self) -> PublishCounts {
        self.ledger.counts()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Session")
            .field("name", &self.name)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
