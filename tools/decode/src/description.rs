//! What the `process` file says about a process.

use std::fmt;
use std::path::{Path, PathBuf};

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;
use steptrace_format::layout::{MAJOR_VERSION, ProcessHeader};

use crate::captures::{Capture, CapturedStep};
use crate::error::{Error, ErrorCause};

/// What became of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It still writes to its recording.
    Running,
    /// It was running when this copy of its recording was made.
    Copied,
    /// It returned from `main` or called `exit`.
    Exited,
    /// It is gone without a normal exit: it was killed, or aborted, or called `_exit` or `exec`.
    #[default]
    Died,
    /// It had not exited, and nothing shows whether it had died: the folder is a copy, or the process
    /// is on a host or in a container that cannot be seen from here.
    Unknown,
    /// Its recording was made from another profiler's trace, which does not say.
    Imported,
}

impl State {
    /// The state in the tool's output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Copied => "copied",
            Self::Exited => "exited",
            Self::Died => "died",
            Self::Unknown => "unknown",
            Self::Imported => "imported",
        }
    }
}

/// The part that a process has in its run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It does the work of its rank: it takes the steps, or joins the collectives.
    #[default]
    Holder,
    /// It runs beside a holder, as a data loader or a launcher's agent does.
    Helper,
}

impl Role {
    /// The role in the tool's output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Holder => "holder",
            Self::Helper => "helper",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

/// Who made a recording, where and when.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// The recording's random id.
    pub id: u64,
    /// Where it was found.
    pub path: PathBuf,
    /// The folder that points to `path`, if the process kept its files on local storage. It gets a
    /// copy when the process exits normally, and `path` is then removed.
    pub home: Option<PathBuf>,
    /// The major and minor version of its format.
    pub version: (u32, u32),
    /// The program's file name.
    pub program: String,
    /// The process id.
    pub pid: u64,
    /// The run id, if it was given one.
    pub run: Option<String>,
    /// Its rank in the job. A helper has none.
    pub rank: Option<u64>,
    /// The rank that it inherited, if it is a helper.
    pub helps: Option<u64>,
    /// Its part in its run.
    pub role: Role,
    /// How many ranks the job has, if its launcher said so.
    pub ranks: Option<u64>,
    /// The host's name.
    pub host: String,
    /// The recording that it was forked from.
    pub parent: Option<u64>,
    /// The id that it shares with its forks, and with the process that it was forked from.
    pub family: Option<u64>,
    /// `counter` or `os`.
    pub clock: String,
    /// What became of the process.
    pub state: State,
    /// When recording started, in Unix nanoseconds on the host's own clock.
    pub started_ns: u64,
    /// Which steps it recorded, as `STEPTRACE_SAMPLE` spells it, unless that is all or is not known.
    pub sampling: Option<String>,
    /// The file name of the trace that it was imported from.
    pub imported_from: Option<String>,
    /// If the recording is a capture, the step that it is for.
    pub captured: Option<CapturedStep>,
    pub(crate) archived_captures: Vec<Capture>,
    /// The host and port at which the ranks of its job meet, if its launcher said so.
    pub rendezvous: Option<String>,
    /// How often Slurm, and then torchrun, had restarted its job, if either said so.
    pub restarts: Option<[u64; 2]>,
    /// The run id that `steptrace record` made up for it. A launcher's id comes before that.
    pub made_up_run: Option<String>,
    /// Whether it still runs the program of its parent process.
    pub(crate) is_fork: bool,
    /// Children of its parent that were alive at its start, by ids as in `lineage`.
    pub(crate) live_siblings: Vec<u64>,
    /// Where the files are, if `path` holds only a pointer to them.
    pub(crate) storage: Option<PathBuf>,
    pub(crate) boot_id: String,
    pub(crate) lineage: Vec<u64>,
    pub(crate) header: ProcessHeader,
}

impl Description {
    /// Reads the start of a `process` file.
    pub(crate) fn parse(path: &Path, words: &[u64], is_locked: bool) -> Result<Self, Error> {
        let header = ProcessHeader::from_words(words).filter(|header| header.magic == ProcessHeader::MAGIC);
        let header = header.ok_or_else(|| Error::new(path, ErrorCause::Foreign))?;
        if header.major > MAJOR_VERSION {
            return Err(Error::new(path, ErrorCause::NewerVersion(header.major)));
        }
        if header.required_features != 0 {
            return Err(Error::new(path, ErrorCause::UnknownFeatures(header.required_features)));
        }
        let state = match (is_locked, header.exited.unix_ns, header.copied.unix_ns) {
            (true, ..) => State::Running,
            (_, 1.., _) => State::Exited,
            (_, _, 1..) => State::Copied,
            _ if header.fate_unknown == 1 => State::Unknown,
            _ => State::Died,
        };
        let (version, started_ns) = ((header.major, header.minor), header.started.unix_ns);
        let mut description =
            Self { id: header.id, path: path.to_owned(), version, state, started_ns, header, ..Self::default() };
        let attributes = &words[ProcessHeader::WORDS..words.len().min(ProcessHeader::SLOTS_AT)];
        for attribute in Attributes(attributes.get(..header.description_words as usize).unwrap_or(attributes)) {
            description.take(attribute.key, attribute.value);
        }
        let named = || CapturedStep::from_name(path).filter(|_| header.copied.unix_ns != 0);
        description.captured = CapturedStep::from_description(attributes).or_else(named);
        description.is_fork |= description.parent.is_some();
        if description.is_first_format() {
            // `record` did not mark its ids then, but they have a shape of their own.
            let is_made_up =
                |id: &String| id.len() == 16 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            description.made_up_run = description.run.clone().filter(is_made_up);
        }
        Ok(description)
    }

    fn take(&mut self, key: u32, value: Raw<'_>) {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match (key, value) {
            (key::PROGRAM, Raw::Text(bytes)) => self.program = text(bytes),
            (key::RUN, Raw::Text(bytes)) => self.run = Some(text(bytes)),
            (key::HOST, Raw::Text(bytes)) => self.host = text(bytes),
            (key::BOOT_ID, Raw::Text(bytes)) => self.boot_id = text(bytes),
            (key::CLOCK, Raw::Text(bytes)) => self.clock = text(bytes),
            (key::STORAGE, Raw::Text(bytes)) => self.storage = Some(text(bytes).into()),
            (key::SAMPLING, Raw::Text(bytes)) => self.sampling = Some(text(bytes)),
            (key::IMPORTED, Raw::Text(bytes)) => {
                (self.imported_from, self.state) = (Some(text(bytes)), State::Imported)
            }
            (key::PID, Raw::Uint(pid)) => self.pid = pid,
            (key::RANK, Raw::Uint(rank)) => self.rank = Some(rank),
            (key::SIZE, Raw::Uint(ranks)) => self.ranks = Some(ranks),
            (key::PARENT, Raw::Uint(parent)) => self.parent = Some(parent),
            (key::FAMILY, Raw::Uint(family)) => self.family = Some(family),
            (key::LINEAGE, Raw::Uints(lineage)) => self.lineage = lineage.to_vec(),
            (key::RESTARTS, Raw::Uints(counts)) => self.restarts = counts.first_chunk().copied(),
            (key::RENDEZVOUS, Raw::Text(bytes)) => self.rendezvous = Some(text(bytes)),
            (key::MADE_UP_RUN, Raw::Text(bytes)) => self.made_up_run = Some(text(bytes)),
            (key::FORKED, Raw::Bool(is_fork)) => self.is_fork = is_fork,
            (key::SIBLINGS, Raw::Uints(ids)) => self.live_siblings = ids.to_vec(),
            _ => {}
        }
    }

    /// Whether it runs on this host, and a signal or a debugger holds it at this moment.
    pub fn is_stopped(&self) -> bool {
        self.state == State::Running && steptrace_folder::is_stopped(&self.path)
    }

    /// Whether it is of format 1.0, which does not say who took part or who made up an id.
    pub(crate) fn is_first_format(&self) -> bool {
        self.version < (1, 1)
    }

    /// The run id that a user or a launcher gave.
    pub(crate) fn given_run(&self) -> Option<&str> {
        self.run.as_deref().filter(|_| self.run != self.made_up_run)
    }

    /// Takes the role that the grouping has found.
    pub(crate) fn cast_as(&mut self, role: Role) {
        self.role = role;
        if role == Role::Helper {
            self.helps = self.rank.take().or(self.helps);
        }
    }

    /// The rank that it holds or helps.
    pub fn given_rank(&self) -> Option<u64> {
        self.rank.or(self.helps)
    }

    /// Whether its files are on a host's local storage, and cannot be found from here.
    pub fn is_out_of_reach(&self) -> bool {
        self.storage.is_some()
    }

    /// Whether it is a fork of its parent that has run no other program.
    pub fn is_fork(&self) -> bool {
        self.is_fork
    }

    /// A short name for the process, such as `train rank 2` or `server pid 4711`.
    pub fn label(&self) -> String {
        match (self.rank, self.helps) {
            (Some(rank), _) => format!("{} rank {rank}", self.program),
            (_, Some(rank)) => format!("{} pid {} (helper of rank {rank})", self.program, self.pid),
            _ => format!("{} pid {}", self.program, self.pid),
        }
    }
}
