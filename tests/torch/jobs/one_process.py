"""Cases for a single process. Its arguments name them."""

import collections
import contextlib
import copy
import ctypes
import functools
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import forking
import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

X = torch.ones(2, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True) for _ in range(2))
        self.head = nn.Linear(8, 8)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Noisy(torch.utils.data.Dataset):
    """Calls a module for each sample, as torchvision's transforms are."""

    def __init__(self, size):
        self.size, self.transform = size, nn.Dropout()

    def __len__(self):
        return self.size

    def __getitem__(self, _):
        return self.transform(X)


def step(model, optimizer, batch=X):
    loss = model(batch).square().mean()
    loss.backward()
    exact = loss.item().hex()
    optimizer.step()
    optimizer.zero_grad()
    return exact


def training(model=None):
    model = model or Net()
    return model, torch.optim.AdamW(model.parameters())


def bystander():
    model, _ = training()
    with record_function("setup"):
        (X @ X.T).requires_grad_().sum().backward()
    gc.collect()
    return len(pickle.dumps(copy.deepcopy(model))) > 0


def epochs():
    model, optimizer = training()
    schedule, losses = torch.optim.lr_scheduler.StepLR(optimizer, 1), []
    for _ in range(2):
        model.train()
        for batch in DataLoader(Noisy(3), num_workers=1):
            with record_function("mine"):
                gc.collect(0)
            losses.append(step(model, optimizer, batch))
        schedule.step()
        model.eval()
        for batch in DataLoader(Noisy(2)):
            with torch.no_grad():
                losses.append(model(batch).sum().item().hex())
    return losses, len(pickle.dumps(model))


class SlowToSave:
    def __reduce__(self):
        time.sleep(1)
        return int, (7,)


def checkpoints():
    model, optimizer = training(nn.Sequential(nn.Linear(8, 1), nn.ReLU()))
    for number in range(30):
        step(model, optimizer)
        if number % 10 == 4:
            torch.save({"model": model.state_dict(), "slow": SlowToSave()}, "checkpoint.pt")
    with contextlib.suppress(RuntimeError):
        torch.save(X, "no such folder/checkpoint.pt")
    return torch.load("checkpoint.pt", weights_only=False)["slow"], pickle.loads(pickle.dumps(torch.save)) is torch.save


def evaluated_copy():
    """The model that is trained never gets into `eval()` mode, and the copy is also its teacher."""
    model, optimizer = training(nn.Linear(8, 1))
    average = torch.no_grad()(copy.deepcopy(model).eval())
    for _ in range(2):
        for batch in DataLoader(Noisy(2)):
            average(batch)
            step(model, optimizer, batch)
        for batch in DataLoader(Noisy(3)):
            average(batch)


def fetch_then_break():
    model, optimizer = training()
    for number, batch in enumerate(DataLoader(Noisy(9))):
        if number == 3:
            break
        step(model, optimizer, batch)
    model(X)


def accumulation():
    class Derived(torch.optim.SGD):
        def step(self):
            super().step()

    model = Net()
    torch.optim.SGD(model.parameters())
    optimizer = Derived(model.parameters())
    for _ in range(3):
        checkpoint(model, X, use_reentrant=False).sum().backward()
        step(model, optimizer)


def two_optimizers():
    critic, generator = training(nn.Linear(8, 8)), training(nn.Linear(8, 8))
    for _ in range(3):
        step(*critic)
        step(*generator)


def rare_optimizer():
    critic, generator = training(nn.Linear(8, 8)), training(nn.Linear(8, 8))
    for number, batch in enumerate(DataLoader(Noisy(7))):
        step(*critic, batch)
        if number % 3 == 0:
            step(*generator, batch)


def parametrized():
    model, optimizer = training(nn.utils.parametrizations.weight_norm(nn.Linear(8, 1)))
    for _ in range(2):
        step(model, optimizer)
        with torch.no_grad():
            model.weight.norm()


def one_model_after_another():
    kept = []
    for _ in range(2):
        kept.append(training())
        step(*kept[-1]), step(*kept[-1])


def closure():
    model = nn.Linear(8, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def evaluate():
        optimizer.zero_grad()
        loss = model(X).square().sum()
        loss.backward()
        return loss

    optimizer.step(evaluate)
    optimizer.step(evaluate)
    optimizer.step(closure=evaluate)


def optimizer_in_backward():
    model = nn.Linear(8, 1)
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter])
        parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    for _ in range(3):
        model(X).sum().backward()


def serving():
    model = Net().eval()
    threads = [threading.Thread(target=lambda: [nn.Softmax(0)(model(X)) for _ in range(2)]) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]


def explicit_steps():
    import steptrace

    model, optimizer = training()
    for number, batch in enumerate(DataLoader(Noisy(3))):
        with steptrace.step(100 + number):
            step(model, optimizer, batch)


def crash():
    model, optimizer = training()
    step(model, optimizer)
    step(model, optimizer, torch.ones(2, 7))


def caught():
    model = nn.Linear(8, 1)
    with contextlib.suppress(RuntimeError):
        model(X).backward(torch.ones(2, 1), inputs=[X])
    model(X)


def interrupted():
    """A signal comes while Python collects, and while it frees a module or an optimizer."""

    class Signal:
        # This is no Python code, so the signal's handler waits for the next that is.
        __del__ = staticmethod(functools.partial(ctypes.PyDLL(None)["raise"], signal.SIGUSR1))

    def is_interrupted(doomed, is_cycle=False):
        # A list frees its items from the last.
        doomed.extend([Signal(), doomed] if is_cycle else [Signal()])
        try:
            del doomed
            if is_cycle:
                gc.collect()
            Noisy(0)
        except KeyboardInterrupt:
            return True
        return False

    def called(module):
        module(X)
        return [module]

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    training(nn.Linear(8, 1))
    gc.collect()
    return [
        is_interrupted(called(nn.Linear(8, 1))),
        is_interrupted([torch.optim.SGD([X])]),
        is_interrupted([], is_cycle=True),
    ]


def daemon_in_a_step():
    model, is_in_step = nn.Linear(8, 1), threading.Event()

    def train():
        _, _optimizer = training(model)
        model(X)
        is_in_step.set()
        time.sleep(1000)

    threading.Thread(target=train, daemon=True).start()
    is_in_step.wait()
    list(DataLoader(Noisy(1), num_workers=1, multiprocessing_context="fork"))


def profiled():
    os.environ["STEPTRACE"] = "2"
    model, optimizer = training()
    step(model, optimizer)
    with torch.profiler.profile() as profile:
        step(model, optimizer)
    step(model, optimizer)
    return collections.Counter(event.name() for event in profile.profiler.kineto_results.events())


def sampled():
    os.environ |= {"STEPTRACE": "2", "STEPTRACE_SAMPLE": "2"}
    model, optimizer = training()
    for _ in range(4):
        step(model, optimizer)


def controlled():
    os.environ["STEPTRACE"] = "1,standby"
    model, optimizer = training()
    for level in "1221":
        step(model, optimizer)
        subprocess.run([os.environ["TOOL"], "control", "--set", level], check=True)
    step(model, optimizer)


def autograd_threads():
    """Past a depth of 60, the engine runs a backward pass inside another on a thread of its own, as for a device."""

    class Nested(torch.autograd.Function):
        @staticmethod
        def forward(context, x, depth):
            context.depth = depth
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            with torch.enable_grad(), record_function("nested"):
                if context.depth:
                    Nested.apply(torch.ones(1, requires_grad=True), context.depth - 1).backward()
            return gradient, None

    model, optimizer = training(nn.Linear(8, 1))
    for _ in range(2):
        step(lambda x: Nested.apply(model(x), 64), optimizer)


def range_tied_to_future():
    model, optimizer = training(nn.Linear(8, 1))
    step(model, optimizer)
    future = torch.futures.Future()
    with record_function("request") as request:
        request._call_end_callbacks_on_future(future)
    thread = threading.Thread(target=future.set_result, args=[1])
    thread.start(), thread.join()
    step(model, optimizer)


def compiled():
    graphs, losses = [], []

    def backend(graph, _):
        graphs.append([str(node.target).split(" at 0x")[0] for node in graph.graph.nodes])
        return graph.forward

    def train(model, optimizer):
        losses.extend(step(model, optimizer) for _ in range(2))

    model, optimizer = training()
    model.head.register_forward_hook(lambda _, __, output: output * 2)
    train(torch.compile(model, backend=backend, fullgraph=True), optimizer)
    torch.compiler.reset()

    # More classes than Dynamo compiles one function for.
    kinds = [eval("type('Kind', (nn.Linear,), {'forward': lambda self, x: x @ self.weight})") for _ in range(10)]
    model, optimizer = training(nn.Sequential(*(kind(8, 8) for kind in kinds)))
    for part in model:
        part.compile(backend=backend, fullgraph=True)
    train(model, optimizer)

    model, optimizer = training(nn.Sequential(nn.Linear(8, 8)))
    optimizer.step = torch.compile(optimizer.step, backend=backend)
    train(model, optimizer)

    model, optimizer = training(nn.Sequential(nn.Linear(8, 8)))
    losses.extend(torch.compile(step, backend=backend)(model, optimizer) for _ in range(2))

    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.sub_(parameter.grad)

    optimizer = Plain(model.parameters(), {})
    update = torch.compile(lambda: optimizer.step(), backend=backend, fullgraph=True)
    for _ in range(2):
        model(X).sum().backward()
        update()
    return graphs, losses


def traced():
    model = Net().eval()
    model(X)
    exported = torch.export.export(model, (X,), strict=False)
    small = nn.Sequential(nn.Linear(8, 8))
    scripted = torch.jit.script(small)(X).shape if hasattr(torch.jit, "script") else None
    return str(exported.graph), scripted, torch.fx.symbolic_trace(small).code


def device_backend():
    """A backend other than gloo, as NCCL is."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=4)
    dist.all_reduce(X)


forking.run_named(globals())
print("steptrace" in sys.modules, "_steptrace_startup" in sys.modules)
