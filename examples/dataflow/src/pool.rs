//! A thread pool.

use std::sync::{Arc, Mutex, mpsc};

type Task = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Pool(mpsc::Sender<Task>);

impl Pool {
    pub fn new(name: &str, threads: usize) -> std::io::Result<Self> {
        let (sender, receiver) = mpsc::channel::<Task>();
        let receiver = Arc::new(Mutex::new(receiver));
        for index in 0..threads {
            let receiver = Arc::clone(&receiver);
            let next = move || receiver.lock().ok()?.recv().ok();
            // steptrace picks up the thread's name by itself.
            let thread = std::thread::Builder::new().name(format!("{name}-{index}"));
            thread.spawn(move || std::iter::from_fn(next).for_each(|task| task()))?;
        }
        Ok(Self(sender))
    }

    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(task)).expect("the threads live as long as the pool");
    }
}
