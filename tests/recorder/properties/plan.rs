//! The model: it turns random numbers into commands, and predicts their events.

use steptrace::EventKind;
use steptrace_decode::Status;

const THREADS: usize = 3;
/// Keeps the open spans of a ring within its slots, with those that exited threads have leaked.
const MOST_OPEN: usize = 100;

/// What to do, and to which span or with how much.
pub type Choice = [u16; 2];

/// Events and guards go by the index of their event.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    Event {
        index: usize,
        kind: EventKind,
        text: usize,
        step: u64,
    },
    Field {
        index: usize,
        value: u64,
    },
    End(usize),
    Leak(usize),
    Detach(usize),
    /// Enters the context of a step, which may have ended.
    Enter(usize),
    Leave(usize),
}

#[derive(Debug)]
pub struct Predicted {
    pub kind: EventKind,
    pub thread: usize,
    pub step: Option<u64>,
    pub parent: Option<usize>,
    pub text: usize,
    /// The values that its field `value` was given, in order.
    pub values: Vec<u64>,
    pub status: Option<Status>,
    pub is_detached: bool,
}

/// What one thread does while the others wait.
#[derive(Debug, Default)]
pub struct Turn {
    pub thread: usize,
    pub commands: Vec<Command>,
    pub exits: bool,
}

#[derive(Default)]
struct Thread {
    number: usize,
    /// Its open spans, and those of them whose guards it still has.
    stack: Vec<usize>,
    guards: Vec<usize>,
    /// The steps that it is in, and whether by their contexts.
    steps: Vec<(usize, bool)>,
}

#[derive(Default)]
pub struct Plan {
    pub events: Vec<Predicted>,
    pub turns: Vec<Turn>,
    threads: [Thread; THREADS],
    current: usize,
    detached: Vec<usize>,
    steps: Vec<usize>,
}

fn pick(items: &[usize], number: usize) -> Option<usize> {
    items.get(number % items.len().max(1)).copied()
}

impl Plan {
    pub fn new(program: &[Choice]) -> Self {
        let threads = std::array::from_fn(|number| Thread { number, ..Thread::default() });
        let mut plan = Self { threads, turns: vec![Turn::default()], ..Self::default() };
        program.iter().for_each(|&[action, number]| plan.choose(action % 32, number.into()));
        plan
    }

    fn push(&mut self, command: Command) {
        self.turns.last_mut().unwrap().commands.push(command);
    }

    fn choose(&mut self, action: u16, number: usize) {
        let open = self.events.iter().filter(|event| event.status == Some(Status::Open)).count();
        let (may_begin, text) = (open < MOST_OPEN, if number.is_multiple_of(4) { number % 900 } else { number % 20 });
        let thread = &mut self.threads[self.current];
        let own = pick(&thread.guards, number);
        match (action, own, pick(&[&thread.guards[..], &self.detached].concat(), number)) {
            (0..6, ..) if may_begin => self.event(EventKind::Region, text),
            (6..8, ..) if may_begin => self.event(EventKind::Transfer, text),
            (8, ..) if may_begin => self.event(EventKind::Step, text),
            (9..16, _, Some(index)) => self.end(index),
            (16..20, _, Some(index)) => {
                self.events[index].values.push(number as u64);
                self.push(Command::Field { index, value: number as u64 });
            }
            (20..22, Some(index), _) => {
                self.leave_stack(index);
                self.events[index].is_detached = true;
                self.detached.push(index);
                self.push(Command::Detach(index));
            }
            (22, Some(index), _) => {
                thread.guards.retain(|&held| held != index);
                self.push(Command::Leak(index));
            }
            (23, ..) => self.enter_or_leave(number),
            (24..27, ..) => (0..number % 60).for_each(|_| self.event(EventKind::Instant, text)),
            (27..30, ..) => self.switch(number % THREADS, action == 29),
            _ => self.event(EventKind::Instant, text),
        }
    }

    /// Step ids repeat.
    fn step_id(index: usize) -> u64 {
        index as u64 % 5
    }

    fn event(&mut self, kind: EventKind, text: usize) {
        let (index, thread) = (self.events.len(), &mut self.threads[self.current]);
        if kind == EventKind::Step {
            thread.steps.push((index, false));
            self.steps.push(index);
        }
        self.events.push(Predicted {
            kind,
            thread: thread.number,
            step: thread.steps.last().map(|&(step, _)| Self::step_id(step)),
            parent: thread.stack.last().copied(),
            text,
            values: Vec::new(),
            status: (kind != EventKind::Instant).then_some(Status::Open),
            is_detached: kind == EventKind::Transfer,
        });
        match kind {
            EventKind::Instant => {}
            EventKind::Transfer => self.detached.push(index),
            _ => [&mut thread.stack, &mut thread.guards].into_iter().for_each(|spans| spans.push(index)),
        }
        self.push(Command::Event { index, kind, text, step: Self::step_id(index) });
    }

    fn leave_stack(&mut self, index: usize) {
        let thread = &mut self.threads[self.current];
        [&mut thread.stack, &mut thread.guards].into_iter().for_each(|spans| spans.retain(|&held| held != index));
        thread.steps.retain(|&entered| entered != (index, false));
    }

    fn end(&mut self, index: usize) {
        self.leave_stack(index);
        self.detached.retain(|&held| held != index);
        self.events[index].status = Some(Status::Complete);
        self.push(Command::End(index));
    }

    fn enter_or_leave(&mut self, number: usize) {
        let Some(step) = pick(&self.steps, number) else { return };
        let entered = &mut self.threads[self.current].steps;
        if entered.contains(&(step, true)) {
            entered.retain(|&held| held != (step, true));
            self.push(Command::Leave(step));
        } else {
            entered.push((step, true));
            self.push(Command::Enter(step));
        }
    }

    /// A thread that exits leaks the guards that it still has.
    fn switch(&mut self, next: usize, exits: bool) {
        self.turns.last_mut().unwrap().exits = exits;
        if exits {
            let number = self.threads[self.current].number + THREADS;
            self.threads[self.current] = Thread { number, ..Thread::default() };
        }
        self.current = next;
        self.turns.push(Turn { thread: self.threads[next].number, ..Turn::default() });
    }
}
