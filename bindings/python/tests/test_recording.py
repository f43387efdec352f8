"""What programs record, as the tool reads it."""

import json
import signal

import pytest


def steps_of(recorded):
    return {name: span["step"] for name, span in recorded.spans().items()}


def test_each_kind_of_event(record):
    recorded = record("""
        with steptrace.step(7, session="train", batch=32) as step:
            with steptrace.region("load", category="input", rows=64):
                steptrace.counter("queue_depth", 3)
                steptrace.instant("hit", key="a")
            with steptrace.activity("dense", "MatMul", device="/device:CPU:1"):
                steptrace.sent("weights", from_="/task:0", to="/task:1", bytes=16)
            with steptrace.sending("bias", from_="/task:0", to="/task:1", id=2):
                pass
            with steptrace.transfer("weights", from_="/task:0", to="/task:1") as transfer:
                transfer.bytes(16)
            with steptrace.collective("AllReduce", group="dp", seq=5, size=1, rank=0, bytes=8):
                pass
            with steptrace.region("fine", level=2):
                assert steptrace.enabled() and not steptrace.enabled(level=2)
            step.field("loss", 0.25)
    """)
    pick = lambda row, *keys: tuple(row[key] for key in keys)
    spans = recorded.spans()
    assert list(spans) == ["load", "hit", "dense"]
    assert pick(spans["load"], "step", "session", "category", "fields") == (7, "train", "input", '{"rows":64}')
    assert pick(spans["hit"], "kind", "inside", "fields") == ("instant", "load", '{"key":"a"}')
    assert pick(spans["dense"], "op_type", "category", "device") == ("MatMul", "compute", "/device:CPU:1")
    assert [json.loads(row["fields"]) for row in recorded.rows("steps")] == [{"batch": 32, "loss": 0.25}]
    assert [pick(row, "name", "value") for row in recorded.rows("counters")] == [("queue_depth", 3)]
    assert [pick(row, "name", "side", "from_device", "id", "bytes") for row in recorded.rows("transfers")] == [
        ("weights", "send", "/task:0", None, 16),
        ("bias", "send", "/task:0", "2", None),
        ("weights", "receive", "/task:0", None, 16),
    ]
    [collective] = recorded.rows("collectives")
    assert pick(collective, "group_name", "seq", "group_size", "bytes", "step") == ("dp", 5, 1, 8, 7)


def test_values_of_every_type_and_names_that_change(record):
    recorded = record("""
        import enum, fractions, pathlib
        class Broken:
            def __str__(self):
                raise RuntimeError
        class Size(enum.IntEnum):
            LARGE = 3
        steptrace.instant(
            "values", negative=-1, large=2**64 - 1, huge=2**64, truth=True, none=None, shape=(2, 3), size=Size.LARGE,
            half=fractions.Fraction(1, 2), path=pathlib.PurePath("a/b"), lone="\\udc80", broken=Broken(), digits="12",
            **{"a,b": 1},
        )
        for name in ["a", "b", "a", "nul\\0", "\\udc80", "é"]:
            with steptrace.region(name, **{"of_" + name[0].encode(errors="replace").decode(): 1}):
                pass
    """)
    values, *regions = recorded.rows()
    fields = json.loads(values["fields"])
    assert int(fields.pop("large")) == 2**64 - 1
    assert fields == {
        "negative": -1,
        "huge": str(2**64),
        "truth": True,
        "shape": [2, 3],
        "size": 3,
        "half": 0.5,
        "path": "a/b",
        "lone": "\\udc80",
        "digits": "12",
        "a;b": 1,
    }
    assert [row["name"] for row in regions] == ["a", "b", "a", "nul\0", "\\udc80", "é"]
    assert [row["fields"] for row in regions[:3]] == ['{"of_a":1}', '{"of_b":1}', '{"of_a":1}']


@pytest.mark.parametrize("setting", ["1", None])
def test_mistakes_are_the_same_on_and_off(record, setting):
    recorded = record(
        """
        for mistake in [
            "region('a', category='inptu')", "region('a', level=9)", "region(3)", "region('a', 'b')", "step(-1)",
            "step(1.5)", "activity('a')", "collective('a', group='g')", "transfer('a', from_=0, to=1)", "counter('a')",
            "region().begin()", "region('a')(int)", "region('a', **{f'f{n}': n for n in range(32)})",
        ]:
            try:
                eval("steptrace." + mistake)
            except (TypeError, ValueError) as error:
                print(error)
        """,
        STEPTRACE=setting,
    )
    expected = ["categories compute", "from 1 to 4", "str as its name", "by keyword", "id must be from 0", "integer"]
    expected += ["needs op_type", "needs seq", "str as its from_", "needs value", "needs name", "a function", "at most"]
    for line, words in zip(recorded.done.stdout.splitlines(), expected, strict=True):
        assert words in line
    assert not recorded.folder.exists()


def test_off_it_converts_nothing_and_imports_little(record):
    recorded = record(
        """
        import sys
        class Costly:
            def __float__(self):
                print("converted")
        with steptrace.step(1) as step, step.context(), steptrace.region("a", value=Costly()) as span:
            span.field("other", Costly())
            assert step.context().id() is None and not steptrace.enabled()
        assert not {"subprocess", "json", "inspect", "pyarrow", "torch", "multiprocessing"} & set(sys.modules)
        """,
        STEPTRACE=None,
    )
    assert not recorded.done.stdout and not recorded.folder.exists()


def test_an_exception_marks_its_spans_with_its_type(record):
    spans = record("""
        import contextlib, sys
        with contextlib.suppress(KeyError), steptrace.region("outer"), steptrace.region("inner"):
            {}["secret"]
        with contextlib.suppress(StopIteration), steptrace.region("exhausted"):
            next(iter(()))
        @steptrace.region("deep")
        def recurse():
            recurse()
        with contextlib.suppress(RecursionError):
            recurse()
        with steptrace.region("exit"):
            sys.exit(0)
    """).spans()
    assert {name: (span["failure"], span["status"], span["inside"]) for name, span in spans.items()} == {
        "outer": ("KeyError", "complete", None),
        "inner": ("KeyError", "complete", "outer"),
        "exhausted": (None, "complete", None),
        "deep": ("RecursionError", "complete", "deep"),
        "exit": (None, "complete", None),
    }


def test_a_killed_program_shows_its_open_blocks_with_their_lines(record):
    recorded = record(
        """
        import os
        @steptrace.region
        def work():
            with steptrace.region("twice"):
                pass
            with steptrace.region("twice"):
                os.kill(os.getpid(), 9)
        with steptrace.step(3):
            work()
        """,
        code=-signal.SIGKILL,
    )
    [process] = recorded.run.stacks().processes
    assert process.state == "died"
    assert [(span.name, span.step, span.location.rpartition("/")[2]) for span in process.threads[0].open] == [
        ("step", "3", "program.py:10"),
        ("work", "3", "program.py:4"),
        ("twice", "3", "program.py:8"),
    ]


def test_decorators_keep_their_functions(record):
    recorded = record("""
        import asyncio, copy, inspect, pickle
        class Model:
            @steptrace.step
            def train(self, rate=1):
                "Trains."
                return self.build(rate)
            @steptrace.activity(op_type="Build")
            @staticmethod
            def build(rate):
                return rate * 2
        assert [Model().train(rate=2), Model().train()] == [4, 2] and Model.train.__doc__ == "Trains."

        @steptrace.region("generator")
        def generator():
            steptrace.instant("first")
            return (yield 1)
        running = generator()
        steptrace.instant("made")
        assert next(running) == 1 and inspect.isgeneratorfunction(generator)
        try:
            running.send(5)
        except StopIteration as stop:
            assert stop.value == 5

        @steptrace.region("stream")
        async def stream():
            try:
                yield (yield 1)
            except KeyError:
                yield 3
        @steptrace.region("coroutine")
        async def coroutine():
            items = stream()
            found = [await items.asend(None), await items.asend(2), await items.athrow(KeyError())]
            await items.aclose()
            steptrace.instant("last")
            return found
        assert asyncio.run(coroutine()) == [1, 2, 3] and inspect.iscoroutinefunction(coroutine)
        with pickle.loads(pickle.dumps(copy.deepcopy(steptrace.region("copy", category="input", rows=2)))):
            pass
    """)
    assert [(row["name"], row["step"]) for row in recorded.rows()][:2] == [("Model.build", 0), ("Model.build", 1)]
    spans = recorded.spans()
    assert list(spans)[1:] == ["made", "generator", "first", "coroutine", "stream", "last", "copy"]
    assert spans["coroutine"]["start_unix_ns"] + spans["coroutine"]["duration_ns"] >= spans["last"]["start_unix_ns"]
    assert spans["stream"]["cancelled"] and not spans["coroutine"]["cancelled"]
    assert (spans["copy"]["category"], spans["copy"]["fields"]) == ("input", '{"rows":2}')


def test_threads_have_their_names_and_can_share_a_span(record):
    recorded = record("""
        import threading
        shared, both = steptrace.region("shared"), threading.Barrier(2)
        def work(context, number):
            with context, shared as span:
                both.wait()
                span.field("number", number)
                both.wait()
            steptrace.instant("after")
        with steptrace.step(4) as step:
            threads = [threading.Thread(target=work, args=(step.context(), n), name=f"worker{n}") for n in (0, 1)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        handed = steptrace.region("handed").begin().detach()
        ender = threading.Thread(target=handed.end)
        ender.start()
        ender.join()
    """)
    assert {
        (row["name"], row["thread_name"], row["step"], row["fields"], row["status"]) for row in recorded.rows()
    } == {
        *(("shared", f"worker{n}", 4, f'{{"number":{n}}}', "complete") for n in (0, 1)),
        *(("after", f"worker{n}", None, None, None) for n in (0, 1)),
        ("handed", "MainThread", None, None, "complete"),
    }


def test_tasks_keep_their_own_steps_and_spans(record):
    recorded = record("""
        import asyncio, contextlib
        async def child(n):
            steptrace.instant(f"child{n}")
        async def serve(n):
            with steptrace.step(n):
                with steptrace.region(f"wait{n}"):
                    await asyncio.sleep(0)
                with steptrace.region(f"compute{n}"):
                    try:
                        steptrace.instant(f"inner{n}")
                    finally:
                        pass
                with contextlib.ExitStack() as stack:
                    stack.enter_context(steptrace.region(f"stacked{n}"))
                    await asyncio.create_task(child(n))
                await asyncio.to_thread(steptrace.instant, f"thread{n}")
                assert steptrace.current_step().id() == n
        async def bystander():
            steptrace.instant("bystander")
            with steptrace.region("cancelled"):
                await asyncio.Event().wait()
        async def main():
            tasks = [asyncio.create_task(it) for it in (serve(1), serve(2), bystander())]
            await asyncio.gather(*tasks[:2])
        asyncio.run(main())
        steptrace.instant("after")
    """)
    spans = recorded.spans()
    for name, span in spans.items():
        assert span["step"] == (int(name[-1]) if name[-1].isdigit() else None), name
        assert span["inside"] == (f"compute{name[-1]}" if name.startswith("inner") else None), name
        assert span["status"] in ("complete", None)
    assert len(spans) == 15 and spans["cancelled"]["cancelled"] and not spans["cancelled"]["failure"]
    assert [(step.id, step.open) for step in recorded.run.steps().steps] == [("1", False), ("2", False)]


def test_a_generators_block_is_a_parent_only_if_it_does_not_yield(record):
    spans = record("""
        import contextlib, threading
        def batches():
            with steptrace.region("epoch"):
                try:
                    with steptrace.region("read"):
                        steptrace.instant("reading")
                finally:
                    yield 1
                yield 2
        running = batches()
        with steptrace.region("fetch"):
            next(running)
        steptrace.instant("consumer")
        closer = threading.Thread(target=running.close)
        closer.start()
        closer.join()

        @contextlib.contextmanager
        def phase(name):
            with steptrace.region(name):
                yield
        with phase("wrapped"):
            steptrace.instant("body")
    """).spans()
    assert {name: span["inside"] for name, span in spans.items() if name != "epoch"} == {
        "fetch": None,
        "read": "fetch",
        "reading": "read",
        "consumer": None,
        "wrapped": None,
        "body": "wrapped",
    }
    assert (spans["epoch"]["status"], spans["epoch"]["cancelled"]) == ("complete", True)


def test_blocks_end_and_begin_while_python_shuts_down(record):
    spans = record("""
        def batches():
            try:
                with steptrace.step(1), steptrace.region("abandoned"):
                    yield
            finally:
                with steptrace.region("cleanup", shape=[1]):
                    pass
        running = batches()
        next(running)
    """).spans()
    assert {name: (span["status"], span["cancelled"]) for name, span in spans.items()} == {
        "abandoned": ("complete", True),
        "cleanup": ("complete", False),
    }


@pytest.mark.parametrize("method", ["__float__", "__index__", "__del__"])
def test_a_daemon_thread_can_be_inside_a_field_when_python_shuts_down(record, method):
    recorded = record(f"""
        import os, sys, threading, time
        inside = threading.Event()
        class Value:
            def {method}(self, sleep=time.sleep):
                inside.set()
                while True:
                    sleep(0.001)
        class Late:
            def __del__(self, sleep=time.sleep, write=os.write):
                sleep(0.1)  # The thread asks for the GIL meanwhile.
                write(1, b"done")
        def work():
            steptrace.region("unused", value=Value(), other=[3], more={{}})
            with steptrace.region("used", value=Value()):
                pass
        sys.late = Late()
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
    """)
    assert recorded.done.stdout == "done"


def test_a_generator_can_put_its_loop_in_steps(record):
    recorded = record("""
        def batches():
            for number in range(2):
                with steptrace.step(number):
                    yield number
        for number in batches():
            steptrace.instant(f"body{number}")
        steptrace.instant("after")
    """)
    assert steps_of(recorded) == {"body0": 0, "body1": 1, "after": None}


@pytest.mark.parametrize("driver", ["next(generator, None)", "pool.submit(next, generator, None).result()"])
def test_generators_that_take_turns_keep_their_steps(record, driver):
    recorded = record(f"""
        from concurrent.futures import ThreadPoolExecutor
        def emit(name):
            steptrace.instant(name)
        def generate(request):
            with steptrace.step(request):
                for token in "ab":
                    emit(f"{{token}}{{request}}")
                    yield
        generators = [generate(1), generate(2)]
        for _ in range(3):
            with ThreadPoolExecutor(1) as pool:
                for generator in generators:
                    {driver}
        steptrace.instant("after")
    """)
    assert steps_of(recorded) == {"a1": 1, "a2": 2, "b1": 1, "b2": 2, "after": None}
    assert not any(step.open for step in recorded.run.steps().steps)


def test_sampling_and_a_steps_own_level_reach_tasks(record):
    recorded = record(
        """
        import asyncio
        async def serve(n, trace):
            with steptrace.step(n, trace=trace):
                await asyncio.sleep(0)
                steptrace.instant(f"coarse{n}")
                steptrace.instant(f"fine{n}", level=2)
        async def main():
            await asyncio.gather(serve(0, 0), serve(1, 2), serve(2, None))
        asyncio.run(main())
        """
    )
    assert steps_of(recorded) == {"coarse1": 1, "fine1": 1, "coarse2": 2}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_are_helpers_and_end_cleanly(record, method):
    recorded = record(
        """
        import concurrent.futures, multiprocessing, sys, threading, time
        def load(number):
            if number == 1:
                return threading.Timer(0.05, load, [0]).start()
            with steptrace.region("load"):
                return number
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            with steptrace.step(0):
                child = context.Process(target=load, args=(1,))
                child.start()
                child.join()
                with context.Pool(1) as pool:
                    assert pool.map(load, [2]) == [2]
                    pool.apply_async(time.sleep, [100])
                with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                    assert pool.submit(load, 3).result() == 3
        """,
        method,
        RANK="0",
        WORLD_SIZE="1",
        quiet=False,
    )
    processes = recorded.run.info().processes
    assert sorted((it.role, it.state) for it in processes) == [("helper", "exited")] * 3 + [("holder", "exited")]
    assert [row["status"] for row in recorded.rows()] == ["complete"] * 3


def test_a_child_that_is_killed_at_work_reads_as_dead(record):
    recorded = record(
        """
        import multiprocessing, time
        def work(ready):
            with steptrace.region("work"):
                ready.set()
                time.sleep(100)
        context = multiprocessing.get_context("fork")
        with steptrace.step(0):
            child = context.Process(target=work, args=(ready := context.Event(),), daemon=True)
            child.start()
            ready.wait()
            child.terminate()
            child.join()
            assert child.exitcode == -15
        """,
        quiet=False,
    )
    assert sorted(it.state for it in recorded.run.info().processes) == ["died", "exited"]


def test_a_child_can_have_c_code_call_os_exit(record):
    record("""
        import atexit, multiprocessing, os
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process()
            child.start()
            child.join()
            assert child.exitcode == 7
        else:
            atexit.register(os._exit, 7)
    """)


def test_steps_that_overlap_without_end_leak_nothing(record):
    record("""
        import sys
        def batches():
            while True:
                with steptrace.step():
                    yield
        both = zip(batches(), batches())
        for rounds in (100, 1000):
            before = sys.getallocatedblocks()
            for _ in range(rounds):
                next(both)
        assert sys.getallocatedblocks() - before < 100
    """)


def test_recording_leaks_no_objects(record):
    record("""
        import sys
        def work(number):
            with steptrace.step(number) as step, step.context(), steptrace.region(f"n{number % 7}", shape=[number]) as span:
                span.field("text", str(number))
                steptrace.counter("c", number + 0.5)
        for rounds in (100, 5000):
            before = sys.getallocatedblocks(), sys.getrefcount(None), sys.getrefcount(steptrace.Span)
            for number in range(rounds):
                work(number)
        after = sys.getallocatedblocks(), sys.getrefcount(None), sys.getrefcount(steptrace.Span)
        assert all(abs(one - other) < 100 for one, other in zip(before, after)), (before, after)
    """)
