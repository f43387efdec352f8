//! Tests of the real `steptrace` binary.

mod input;
mod tool;
