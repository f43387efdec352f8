//! What is recorded, and where it lies. Nothing here knows of the gate, of threads or of the process's life.
//!
//! A **recording** is one process's folder: a `process` file, a copy of the table of **names**, and a **ring** of events
//! for each thread. An event is a **site**, which is written once to that table, and some **values**.

pub(crate) mod family;
pub(crate) mod names;
pub(crate) mod recording;
pub(crate) mod retention;
pub(crate) mod settings;
pub(crate) mod site;
pub(crate) mod snapshot;
pub(crate) mod value;
