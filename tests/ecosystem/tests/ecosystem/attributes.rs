use std::error::Error;
use std::fmt::Display;

use steptrace::{Category, FutureExt, instant, instrument, step};
use steptrace_testkit::Scenario;
use tokio::task::yield_now;

const NAMES: [&str; 1] = ["from_path"];

#[instrument]
fn r#loop() {
    #![allow(clippy::needless_return)]
    instant!("inside");
    return;
}

#[instrument("renamed", category: Input, level: 2, rows = rows.len(), "dotted.name" = true)]
fn sum<T: Copy + std::iter::Sum>(rows: &[T]) -> T {
    rows.iter().copied().sum()
}

#[instrument(self::NAMES[0])]
fn named_by_an_expression(_span: u32) -> u32 {
    _span
}

struct Shard(String);

impl Shard {
    #[instrument(self.0)]
    fn first(&mut self) -> Option<&mut str> {
        self.0.get_mut(..1)
    }

    #[instrument(shard = self.0, text = text)]
    async fn parse(self, text: String) -> Result<Box<dyn Display + Send>, Box<dyn Error + Send + Sync>> {
        yield_now().await;
        instant!("resumed");
        if text.is_empty() {
            return Ok(Box::new(self.0));
        }
        Ok(Box::new(text.parse::<u32>()?))
    }

    #[instrument]
    async fn letters(&self) -> impl Iterator<Item = char> {
        self.0.chars()
    }
}

#[test]
fn functions_are_regions_with_the_macros_grammar() {
    let recorded = Scenario::new().env("STEPTRACE", "2").run(|| {
        r#loop();
        assert_eq!((sum(&[1, 2, 3]), named_by_an_expression(4)), (6, 4));
        assert!(Shard("dynamic".into()).first().is_some());
    });
    let decoded = recorded.decode();
    assert_eq!(decoded.names(), ["inside", "loop", "renamed", "from_path", "dynamic"]);
    assert_eq!(decoded.one("inside").parent, decoded.one("loop").id);
    let renamed = decoded.one("renamed");
    assert_eq!((renamed.category, renamed.level, renamed.number("rows")), (Category::Input, 2, 3));
    assert_eq!(renamed.fields["dotted.name"], "true");
    assert!(renamed.options["file"].ends_with("attributes.rs"));
}

#[test]
fn an_async_function_is_one_span_across_its_polls() {
    let recorded = Scenario::new().run(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let task = runtime.spawn(Shard("a".into()).parse("12".into()).in_step(step!(5)));
        assert_eq!(runtime.block_on(task).unwrap().unwrap().to_string(), "12");
        assert_eq!(runtime.block_on(Shard("abc".into()).letters()).count(), 3);
        drop(Shard("never polled".into()).parse(String::new()));
    });
    let decoded = recorded.decode();
    let (parse, resumed) = (decoded.one("parse"), decoded.one("resumed"));
    assert_eq!((parse.step, resumed.step, parse.number("text")), (Some(5), Some(5), 12));
    assert!(parse.start_ns <= resumed.start_ns && parse.options.contains_key("busy"));
    assert_eq!(decoded.all("letters").count(), 1);
}
