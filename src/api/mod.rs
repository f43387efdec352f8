//! What users call: the macros, the guards that they return, ops, call sites made at run time, and the settings.

pub(crate) mod builder;
pub(crate) mod call_site;
pub(crate) mod control;
pub(crate) mod declared;
pub(crate) mod flow;
pub mod foreign;
pub(crate) mod grammar;
pub(crate) mod macros;
pub(crate) mod name;
pub(crate) mod op;
pub(crate) mod span;
pub(crate) mod step;
pub(crate) mod tensor;
pub(crate) mod traced_step;
