"""Shows that the check of layers can fail, by adding one fault at a time to a copy of the real source."""

import shutil
import tempfile
import unittest
from pathlib import Path

import layers

FAULTS = [
    ("os/clock.rs", "use crate::store::site::Site;", "goes up, to store"),
    ("store/site.rs", "use crate::{os, runtime::{gate::{self, Gate}}};", "goes up, to runtime"),
    ("store/site.rs", "fn f() { crate::runtime::gate::refresh() }", "goes up, to runtime"),
    ("runtime/emit.rs", "use crate::Span as Guard;", "goes up, to api"),
    ("runtime/emit.rs", "use crate::__private::begin;", "goes up, to api"),
    ("runtime/emit.rs", "use crate::__private::Keyed;", "goes up, to api"),
    ("runtime/emit.rs", 'fn f() { crate::region!("x"); }', "goes up, to api"),
    ("runtime/emit.rs", "use super::super::api::span::Span;", "goes up, to api"),
    ("os/mod.rs", "mod inner { use super::super::Filter; }", "goes up, to store"),
    ("api/op.rs", "macro_rules! m { () => { $crate::tracing::layer() }; }", "goes up, to integrations"),
    ("runtime/gate/mod.rs", "use super::lifecycle;", "in a circle"),
    ("store/names/hints.rs", "use crate::Value;", "in a circle"),
    ("store/site.rs", "use crate::*;", "does not say which module"),
    ("store/site.rs", "use crate::runtime;", "does not say which module"),
    ("store/site.rs", "use crate as root;", "does not say which module"),
    ("store/mod.rs", "pub(crate) use crate::api::span::Span;", "code belongs in a module"),
    ("helpers.rs", "", "code belongs in a module"),
    ("api/op.rs", "impl<'a> Value<'a> { fn f() {} }", "belong in its own module"),
    ("runtime/emit.rs", "fn f() { static COUNT: AtomicU64 = AtomicU64::new(0); }", "put `COUNT` in"),
]


def problems_with(file, code):
    with tempfile.TemporaryDirectory() as scratch:
        src = shutil.copytree(Path(__file__).resolve().parent.parent / "src", Path(scratch) / "src")
        with (src / file).open("a") as out:
            out.write(code)
        return list(layers.problems(src, layers.STATICS))


class Layers(unittest.TestCase):
    def test_each_fault_is_found(self):
        for file, code, expected in FAULTS:
            with self.subTest(code):
                self.assertIn(expected, "\n".join(problems_with(file, code)))

    def test_comments_strings_and_imports_that_go_down_pass(self):
        code = '/// [`crate::Span`]\nconst A: (char, &str) = (\'"\', "crate::Span"); use crate::{Category, Value};'
        self.assertEqual(problems_with("runtime/emit.rs", code), [])


if __name__ == "__main__":
    unittest.main()
