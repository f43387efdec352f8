//! Uses of the macros that must compile both with and without the `off` feature.

use std::cell::Cell;
use std::future::ready;
use std::task::{Context, Poll, Waker};

use steptrace::{DetachedSpan, DetachedStep, Entered, Flow, Name, Op, Span, Step, StepContext};

/// Calls each macro once, and returns how many of their arguments were evaluated.
pub fn evaluated_arguments() -> u32 {
    let count = Cell::new(0);
    let number = || u64::from(count.replace(count.get() + 1));
    let text = || number().to_string();
    let _region = steptrace::region!(text(), field = number());
    let _activity = steptrace::activity!(text(), text(), device: text());
    let _annotation = steptrace::annotation!(text(), "Op");
    let _transfer = steptrace::transfer!(text(), from: text(), to: text(), bytes: number());
    let _collective = steptrace::collective!("AllReduce", group: text(), seq: number());
    let _flow = steptrace::schedule!(text());
    steptrace::sent!("tensor", from: "a", to: "b", id: number());
    let _sending = steptrace::sending!("tensor", from: "a", to: "b", bytes: number());
    steptrace::launch!("kernel", correlation: number());
    steptrace::device_work!("kernel", device: text(), start: number(), end: number());
    steptrace::instant!("instant", field = text());
    steptrace::counter!("counter", number());
    let _step = steptrace::step!(1, field = number());
    count.get()
}

pub mod without_prelude {
    #![no_implicit_prelude]
    #![allow(dead_code, non_camel_case_types, unused_macros)]

    struct Option;
    struct Default;
    mod core {}
    mod steptrace {}
    macro_rules! concat {
        () => {};
    }

    /// Records 12 events, with trailing commas and with locals that the macros use too.
    pub fn record() {
        let (gate, route, category, level, previous) = (1, 2, ::steptrace::Category::Input, 1, 3);
        let step = ::steptrace::step!(1, session: "train", trace: 1, gate = gate,);
        let first = ::steptrace::region!("region", category: (category), level: level, route = route,);
        let second = ::steptrace::activity!("activity", "Op", after: first, previous = previous,);
        let _annotation = ::steptrace::annotation!("annotation", "Op", after: second,);
        let _transfer = ::steptrace::transfer!("transfer", from: "a", to: "b", step: step.context(),);
        let _collective = ::steptrace::collective!("collective", group: "dp", seq: 1,);
        let flow = ::steptrace::schedule!("schedule",);
        ::steptrace::sent!("sent", to: "b", from: "a",);
        ::steptrace::launch!("launch", correlation: 1,);
        ::steptrace::device_work!("device_work", device: "/gpu", start: 1, end: 2,);
        ::steptrace::counter!("counter", 1,);
        if ::steptrace::enabled!(category: User, level: 1,) && ::steptrace::enabled!() {
            ::steptrace::instant!("instant", follows: flow,);
        }
    }
}

/// Fails at the first text that is not a number, if the arguments are evaluated.
pub fn with_question_marks([field, step, id]: [&str; 3]) -> Result<(), std::num::ParseIntError> {
    let _region = steptrace::region!("parsed", step: step.parse::<u64>()?, field = field.parse::<u32>()?);
    let _step = steptrace::step!(id.parse()?, field = field.parse::<u32>()?);
    Ok(())
}

/// The future is `Send`, though it waits in the midst of the macros' arguments.
pub fn with_awaits() {
    let future = async {
        let _transfer = steptrace::transfer!(ready("awaited").await, from: "a", to: "b", bytes: ready(4).await);
        steptrace::instant!("waited", first = "text", second = ready(2).await);
    };
    fn poll(future: impl Future<Output = ()> + Send) -> Poll<()> {
        std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop()))
    }
    assert!(poll(future).is_ready());
}

/// Whether a type has a trait. The inherent constant wins where its bound holds.
macro_rules! has {
    ($type:ty: $bound:path) => {{
        #[allow(dead_code)]
        trait Otherwise {
            const HAS: bool = false;
        }
        struct Probe<T>(std::marker::PhantomData<T>);
        impl<T> Otherwise for Probe<T> {}
        #[allow(dead_code)]
        impl<T: $bound> Probe<T> {
            const HAS: bool = true;
        }
        Probe::<$type>::HAS
    }};
}

macro_rules! traits {
    ($($type:ty),*) => { [$([has!($type: Send), has!($type: Sync), has!($type: Unpin), has!($type: Copy)]),*] };
}

#[test]
fn guards_have_their_auto_traits() {
    assert_eq!(traits!(Span, Step, Entered), [[false, false, true, false]; 3]);
    assert_eq!(traits!(DetachedSpan, DetachedStep, Op), [[true, true, true, false]; 3]);
    assert_eq!(traits!(StepContext, Flow, Name), [[true; 4]; 3]);
}
