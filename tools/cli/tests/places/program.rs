//! The program that these tests record. It is this binary again, and does what its input says.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

/// How many events `work` records.
pub const WORK: u64 = 5_000;
/// The arguments that make this binary the program.
pub const ARGUMENTS: [&str; 5] = ["--exact", "program::obey", "--ignored", "--nocapture", "--format=terse"];

fn work() {
    (0..WORK).for_each(|number| steptrace::instant!("tick", number = number));
}

/// Runs `body` in a forked child, and returns when it calls its argument or ends.
fn fork(body: impl FnOnce(&mut dyn FnMut())) {
    let (reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the child uses only the allocator, which glibc readies for it, and ends without returning.
    unsafe {
        if libc::fork() == 0 {
            libc::alarm(600);
            let mut writer = Some(writer);
            body(&mut || drop(writer.take()));
            libc::_exit(0);
        }
    }
    drop(writer);
    std::io::read_to_string(reader).unwrap();
}

/// Returns once nobody reads this process's output any more.
fn outlast_the_test() {
    let mut output = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: the call only fills `output`.
    unsafe { libc::poll(&mut output, 1, -1) };
}

#[test]
#[ignore = "the other tests run it"]
fn obey() {
    for order in std::io::stdin().lines().map(Result::unwrap) {
        match &*order {
            "work" => work(),
            // That leaves the process without a witness, like those of format 1.0.
            "work on a thread that exits" => std::thread::spawn(work).join().unwrap(),
            "begin a step" => std::mem::forget((steptrace::step!(7), steptrace::region!("load"))),
            // SAFETY: this program uses none of them, as a daemon would not.
            "close descriptors" => (3..1024).for_each(|descriptor| _ = unsafe { libc::close(descriptor) }),
            // SAFETY: the call takes only a number.
            "drop root" => assert_eq!(unsafe { libc::setuid(65534) }, 0),
            "fork a child that ends" => {
                fork(|_| work());
                // SAFETY: the call accepts a null.
                unsafe { libc::wait(std::ptr::null_mut()) };
            }
            "fork a child that stays" => fork(|started| {
                work();
                started();
                outlast_the_test();
            }),
            "exec" => panic!("{}", Command::new("sh").args(["-c", "echo done; read line"]).exec()),
            // SAFETY: the call takes only a number.
            "die" => _ = unsafe { libc::raise(libc::SIGKILL) },
            "say where" => println!("\nin {}", steptrace::recording_folder().unwrap().display()),
            _ => panic!("no such order: {order}"),
        }
        println!("\ndone");
    }
    std::process::exit(0);
}

/// The program, or a tool that runs it. Dropping this ends its input.
pub struct Program {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Program {
    /// Starts it, and has it carry out these orders.
    #[track_caller]
    pub fn start(command: &mut Command, orders: &[&str]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut program = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        program.orders(orders);
        program
    }

    fn send(&mut self, order: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    #[track_caller]
    fn line_after(&mut self, prefix: &str) -> String {
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        lines.find_map(|line| Some(line.strip_prefix(prefix)?.to_owned())).expect("the program answers")
    }

    #[track_caller]
    pub fn orders(&mut self, orders: &[&str]) {
        for order in orders {
            self.send(order);
            self.line_after("done");
        }
    }

    /// Its folder, as it sees that.
    pub fn folder(&mut self) -> PathBuf {
        self.send("say where");
        let folder = self.line_after("in ");
        self.line_after("done");
        folder.into()
    }

    /// Has it die of SIGKILL, and leaves it a zombie.
    pub fn kill_without_reaping(&mut self) {
        self.send("die");
        // SAFETY: a zeroed `siginfo_t` is valid, and the call only fills it.
        let failed = unsafe {
            libc::waitid(libc::P_PID, self.child.id(), &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT)
        };
        assert_eq!(failed, 0);
    }

    pub fn kill(&mut self) {
        self.kill_without_reaping();
        self.child.wait().unwrap();
    }

    /// Has it exit, which must go well.
    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
