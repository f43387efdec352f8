//! XSpace, which xprof reads: one *plane*, with a *line* of events for each thread. An event's details are its *stats*.
//!
//! xprof finds an event's parent from the order of its line, so the events are kept, packed, and sorted. That is
//! bounded: no protobuf reader takes a file of more than 2 GiB.

mod encode;
mod space;

use std::io::Write;
use std::path::Path;

use steptrace_decode::{Batch, BatchSink, Context, Process, ProcessReport, Run, Selection};

use self::space::Space;
use crate::{Exported, Folder, Result, path_part};

/// xprof takes each file for a host.
fn file_stem(process: &Process) -> String {
    let description = process.description();
    let rank = description.rank.map_or(String::new(), |rank| format!("-rank{rank}"));
    path_part(&format!("{}{rank}-{:08x}", description.host, description.id >> 32))
}

/// Writes one XSpace with all processes, for xprof.
pub fn xspace(run: &Run, selection: &Selection, context: &Context, out: &mut dyn Write) -> Result<Exported> {
    let mut space = Space::default();
    let report = context.scan(run, selection, &mut |batch: &Batch<'_>| space.add(run, batch))?;
    report.processes.iter().for_each(|process| space.add_gaps(selection, process));
    if let Some(first) = run.processes().first() {
        encode::write(out, space, run, &report.processes, &file_stem(first))?;
    }
    Ok(report.into())
}

struct FilePerProcess<'a> {
    run: &'a Run,
    selection: &'a Selection,
    folder: &'a dyn Folder,
    space: Space,
    result: Result<()>,
}

impl FilePerProcess<'_> {
    fn write(&mut self, process: &Process, report: &ProcessReport) -> Result<()> {
        let (id, stem) = (path_part(process.run()), file_stem(process));
        let mut file = self.folder.create(Path::new(&format!("plugins/profile/{id}/{stem}.xplane.pb")))?;
        self.space.add_gaps(self.selection, report);
        encode::write(&mut file, std::mem::take(&mut self.space), self.run, std::slice::from_ref(report), &stem)?;
        Ok(file.finish()?)
    }
}

impl BatchSink for FilePerProcess<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.space.add(self.run, batch);
    }

    fn finish_process(&mut self, process: &Process, report: &ProcessReport) {
        if self.result.is_ok() {
            self.result = self.write(process, report);
        }
    }

    fn has_enough(&self) -> bool {
        self.result.is_err()
    }
}

/// Writes an XSpace for each process, where xprof looks for them in its log folder.
pub fn xspace_by_process(run: &Run, selection: &Selection, context: &Context, folder: &dyn Folder) -> Result<Exported> {
    let mut files = FilePerProcess { run, selection, folder, space: Space::default(), result: Ok(()) };
    let report = context.scan(run, selection, &mut files)?;
    files.result.map(|()| report.into())
}
