//! Who makes a recording.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use steptrace_format::{Category, key};

use crate::clock::UnixTime;
use crate::destination::Storage;
use crate::{Clocks, Destination, Image, Recording, Value};

/// Who makes a recording. Processes are one run only if they share a [`run`](Self::run) or a lineage.
#[derive(Clone, Debug)]
pub struct Process {
    pub(crate) program: String,
    host: String,
    run: Option<String>,
    rank: Option<u64>,
    ranks: Option<u64>,
    pid: Option<u64>,
    lineage: Vec<u64>,
    pub(crate) clock: Arc<dyn Clocks>,
    pub(crate) buffer_bytes: Option<u64>,
    pub(crate) stops_when_full: bool,
    pub(crate) dies: bool,
    pub(crate) copied_ns: Option<u64>,
    sampling: Option<String>,
    restarts: Option<[u64; 2]>,
    boot_id: Option<String>,
    imported_from: Option<String>,
    pub(crate) is_helper: bool,
}

impl Process {
    /// A process whose times are Unix nanoseconds, which keeps all of its events and exits.
    pub fn new(program: &str, host: &str) -> Self {
        Self {
            program: program.to_owned(),
            host: host.to_owned(),
            run: None,
            rank: None,
            ranks: None,
            pid: None,
            lineage: Vec::new(),
            clock: Arc::new(UnixTime),
            buffer_bytes: None,
            stops_when_full: false,
            dies: false,
            copied_ns: None,
            sampling: None,
            restarts: None,
            boot_id: None,
            imported_from: None,
            is_helper: false,
        }
    }

    /// Sets the program's name.
    pub fn program(self, program: &str) -> Self {
        Self { program: program.to_owned(), ..self }
    }

    /// Sets the host. Give all the processes of a host the same clock.
    pub fn host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    /// Sets the run id.
    pub fn run(self, run: &str) -> Self {
        Self { run: Some(run.to_owned()), ..self }
    }

    /// Sets the rank.
    pub fn rank(self, rank: u64) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// Sets how many ranks the launcher says that the job has.
    pub fn ranks(self, ranks: u64) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Sets how often torchrun says that it has restarted the job.
    pub fn restarts(self, count: u64) -> Self {
        Self { restarts: Some([0, count]), ..self }
    }

    /// Sets the pid, which is otherwise 1000 plus the rank.
    pub fn pid(self, pid: u64) -> Self {
        Self { pid: Some(pid), ..self }
    }

    /// Sets the ids of this process, its parent, and so on up.
    pub fn lineage(self, lineage: &[u64]) -> Self {
        Self { lineage: lineage.to_vec(), ..self }
    }

    /// Takes all times as these clocks would read them.
    pub fn clock(self, clock: impl Clocks + 'static) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Caps each ring, as `STEPTRACE_BUFFER` does.
    pub fn buffer_bytes(self, bytes: u64) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// As `STEPTRACE_WHEN_FULL=stop`.
    pub fn stops_when_full(self) -> Self {
        Self { stops_when_full: true, ..self }
    }

    /// Leaves no mark of a normal exit.
    pub fn dies(self) -> Self {
        Self { dies: true, ..self }
    }

    /// Is still running when its recording is copied, at this time.
    pub fn copied_at(self, at_ns: u64) -> Self {
        Self { copied_ns: Some(at_ns), dies: true, ..self }
    }

    /// Says which steps are recorded, as `STEPTRACE_SAMPLE` spells it. The caller leaves out the others.
    pub fn sampling(self, rule: &str) -> Self {
        Self { sampling: Some(rule.to_owned()), ..self }
    }

    /// Sets the boot id, which is otherwise the host's name. Processes share a clock only if they agree in both.
    pub fn boot_id(self, id: &str) -> Self {
        Self { boot_id: Some(id.to_owned()), ..self }
    }

    /// Says that its events come from the trace with this file name, so that nothing is known of how it ended.
    pub fn imported_from(self, name: &str) -> Self {
        Self { imported_from: Some(name.to_owned()), ..self }
    }

    /// Says that its rank is another process's.
    pub fn helper(self) -> Self {
        Self { is_helper: true, ..self }
    }

    /// Starts a recording with this id, whose blocks go to `destination` as they fill. Nothing is overwritten.
    pub fn stream(&self, id: u64, started_ns: u64, destination: Rc<RefCell<dyn Destination>>) -> Recording {
        Recording::new(self.clone(), id, started_ns, Storage::Stream(destination))
    }

    /// Starts its recording in a new folder in `dir`. No event can be earlier than `started_ns`.
    ///
    /// # Errors
    ///
    /// If the folder cannot be made.
    pub fn start(&self, dir: impl AsRef<Path>, started_ns: u64) -> io::Result<Recording> {
        let id = RandomState::new().hash_one(0);
        let name: String = self.program.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let folder = dir.as_ref().join(format!("{}-{id:016x}", if name.is_empty() { "process" } else { &name }));
        fs::create_dir_all(dir)?;
        let builder = &mut fs::DirBuilder::new();
        // As the recorder's are, the folder is its owner's alone.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
        builder.create(&folder)?;
        Ok(Recording::new(self.clone(), id, started_ns, Storage::Folder(folder)))
    }

    /// Makes in memory the recording of what `record` records. Its id is its pid, so it is the same each time.
    ///
    /// # Errors
    ///
    /// If a thread went back in time, or there were too many names.
    pub fn image(&self, started_ns: u64, record: impl FnOnce(&Recording)) -> io::Result<Image> {
        let recording = Recording::new(self.clone(), self.os_id(), started_ns, Storage::Image);
        record(&recording);
        recording.write_tables()
    }

    pub(crate) fn os_id(&self) -> u64 {
        self.pid.unwrap_or(self.rank.unwrap_or(0).wrapping_add(1000))
    }

    /// The attributes of its `process` file.
    pub(crate) fn description(&self) -> Vec<(u32, Value<'_>)> {
        let mut attributes = vec![
            (key::PROGRAM, Value::Inline(&self.program)),
            (key::PID, self.os_id().into()),
            (key::HOST, Value::Inline(&self.host)),
            (key::BOOT_ID, Value::Inline(self.boot_id.as_ref().unwrap_or(&self.host))),
            (key::LINEAGE, Value::Uints(&self.lineage)),
            (key::CLOCK, Value::Inline("counter")),
        ];
        attributes.extend(self.run.as_deref().map(|run| (key::RUN, Value::Inline(run))));
        attributes.extend(self.rank.map(|rank| (key::RANK, rank.into())));
        attributes.extend(self.ranks.map(|ranks| (key::SIZE, ranks.into())));
        attributes.extend(self.sampling.as_deref().map(|rule| (key::SAMPLING, Value::Inline(rule))));
        attributes.extend(self.restarts.as_ref().map(|counts| (key::RESTARTS, Value::Uints(counts))));
        attributes.extend(self.imported_from.as_deref().map(|name| (key::IMPORTED, Value::Inline(name))));
        attributes.extend(Category::ALL.iter().map(|category| (key::CATEGORY_NAME, Value::Inline(category.as_str()))));
        attributes
    }
}
