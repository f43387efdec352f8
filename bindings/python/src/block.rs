//! The `with` blocks that are open on one object. Usually there is one, but threads and tasks can share an object.

use std::cell::RefCell;

use crate::guard::Handle;
use crate::library::{self, *};
use crate::py::{Frame, Object, Result};

/// One open block. The default is one that records nothing.
#[derive(Default)]
pub(crate) struct Block {
    pub(crate) span: Handle,
    /// Boxed, since most blocks have none and are moved about.
    step: Option<Box<InStep>>,
    /// The addresses of the frame and the thread that entered it.
    frame: usize,
    thread: usize,
}

/// What a block has to do with a step.
#[derive(Default)]
pub(crate) struct InStep {
    /// That of a step's own block.
    pub(crate) context: steptrace_context,
    /// Holds the thread in a step that it was not in.
    pub(crate) thread_stay: steptrace_stay,
    /// A `_blocks.Stay`, which holds a task or a generator in a step.
    pub(crate) task_stay: Option<Object>,
}

fn this_thread() -> usize {
    // SAFETY: the call has no conditions.
    unsafe { libc::pthread_self() as usize }
}

impl Block {
    #[inline]
    pub(crate) fn new(frame: Option<&Frame>) -> Self {
        Self { frame: frame.map_or(0, |frame| frame.0.as_ptr().addr()), thread: this_thread(), ..Self::default() }
    }

    pub(crate) fn step(&mut self) -> &mut InStep {
        self.step.get_or_insert_default()
    }

    pub(crate) fn leave_step(&mut self) {
        if let Some(step) = &mut self.step {
            library::leave(std::mem::take(&mut step.thread_stay));
        }
    }

    #[inline]
    pub(crate) fn end(self) -> Result<()> {
        #[cold]
        #[allow(clippy::boxed_local)]
        fn leave(step: Box<InStep>) -> Result<()> {
            library::leave(step.thread_stay);
            step.task_stay.map_or(Ok(()), |stay| stay.call(c"end", &[]).map(drop))
        }
        self.span.end();
        self.step.map_or(Ok(()), leave)
    }
}

#[derive(Default)]
pub(crate) struct Blocks(RefCell<Open>);

#[derive(Default)]
struct Open {
    /// The block, while it is the only one.
    only: Option<Block>,
    several: Vec<Block>,
}

impl Open {
    #[cold]
    fn push_another(&mut self, block: Block) {
        self.several.extend(self.only.take().into_iter().chain([block]));
    }
}

impl Blocks {
    #[inline]
    pub(crate) fn push(&self, block: Block) {
        let open = &mut *self.0.borrow_mut();
        if open.only.is_none() && open.several.is_empty() {
            open.only = Some(block);
        } else {
            open.push_another(block);
        }
    }

    /// Which of several is the caller's: the latest of its frame, or else of its thread.
    #[cold]
    fn choose(&self) -> Option<usize> {
        // Making a frame object can run the collector, so this comes before the borrow.
        let own = Block::new(Frame::current().as_ref());
        let open = self.0.borrow();
        let latest = |test: &dyn Fn(&Block) -> bool| open.several.iter().rposition(test);
        latest(&|block| block.frame == own.frame)
            .or_else(|| latest(&|block| block.thread == 0))
            .or_else(|| latest(&|block| block.thread == own.thread))
            .or_else(|| latest(&|_| true))
    }

    /// Takes the caller's block.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Block> {
        let only = self.0.borrow_mut().only.take();
        only.or_else(|| self.choose().map(|at| self.0.borrow_mut().several.remove(at)))
    }

    /// Uses the caller's block. `work` must not call Python.
    pub(crate) fn with<T: Default>(&self, work: impl FnOnce(&mut Block) -> T) -> T {
        let has_one = self.0.borrow().only.is_some();
        let at = if has_one { None } else { self.choose() };
        let open = &mut *self.0.borrow_mut();
        at.and_then(|at| open.several.get_mut(at)).or(open.only.as_mut()).map(work).unwrap_or_default()
    }
}
