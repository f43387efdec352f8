//! A process's captures, as `info` lists them.

use serde_json::{Value, json};
use steptrace_decode::{CapturedStep, Description};

use super::units;

pub(crate) fn captured_json(captured: Option<&CapturedStep>) -> Value {
    let to_json = |CapturedStep { step, cause, duration_ns, .. }: &CapturedStep| json!({"step": step.id.to_string(), "session": step.session, "cause": cause, "duration_ns": duration_ns});
    captured.map(to_json).into()
}

pub(crate) fn json(process: &Description) -> Value {
    let to_json = |capture: steptrace_decode::Capture| {
        let mut value = captured_json(capture.captured());
        (value["name"], value["path"]) = (capture.name().into(), capture.path().to_string_lossy().into());
        value["saved_unix_ns"] = capture.saved_ns().to_string().into();
        value
    };
    process.captures().into_iter().map(to_json).collect()
}

fn text(CapturedStep { step, cause, duration_ns, .. }: &CapturedStep) -> String {
    let session = step.session.as_ref().map(|session| format!("{session}:")).unwrap_or_default();
    let what = match cause.as_deref() {
        Some("open") => "was open after",
        Some("failed") => "failed after",
        _ => "took",
    };
    let outcome = duration_ns.map(|ns| format!(" {what} {}", units::duration(ns))).unwrap_or_default();
    format!("step {session}{}{outcome}", step.id)
}

/// A label and a line for the step that the recording was saved for, and for each of its captures.
pub(crate) fn lines(process: &Description) -> Vec<(&'static str, String)> {
    let own = process.captured.as_ref().map(|captured| ("For", text(captured)));
    let line = |capture: steptrace_decode::Capture| {
        let why = capture.captured().map(|captured| format!(" ({})", text(captured))).unwrap_or_default();
        ("Capture", format!("{}{why}", capture.path().display()))
    };
    own.into_iter().chain(process.captures().into_iter().map(line)).collect()
}
