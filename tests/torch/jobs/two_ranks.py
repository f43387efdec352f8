"""Cases for two ranks under torchrun. Its arguments name them."""

import contextlib
import functools
import gc
import os
import signal
import time

import forking
import torch
import torch.distributed as dist
import train
from torch.distributed import _functional_collectives as functional

DEADLOCK_SECONDS = 120


def every_collective():
    train.join()
    rank, data = dist.get_rank(), torch.ones(4)
    pair, alone = dist.new_group([0, 1]), dist.new_group([1])
    dist.all_reduce(data)
    dist.broadcast(data, 0)
    dist.reduce(data.clone(), 0)
    dist.all_gather([torch.empty(4), torch.empty(4)], data)
    dist.all_gather_into_tensor(torch.empty(8), data)
    dist.reduce_scatter_tensor(torch.empty(2), data)
    dist.gather(data, None if rank else [torch.empty(4), torch.empty(4)])
    dist.scatter(data, None if rank else [data.clone(), data.clone()])
    dist.all_to_all_single(torch.empty(4), data)
    dist.barrier()
    dist.monitored_barrier()
    functional.all_reduce(data.double(), "sum", pair).wait()
    compiled = torch.compile(
        lambda x: functional.all_reduce(x + 1, "sum", pair) + 1, backend="aot_eager", fullgraph=True
    )
    total = compiled(data)
    if rank:
        dist.all_reduce(data.clone(), group=alone)
        late = dist.irecv(torch.empty(2), 0, tag=5)
        dist.recv(torch.empty(4), 0)
        late.wait()
    else:
        dist.send(data, 1)
        dist.send(data[:2], 1, tag=5)

    # Rank 0 issues this at once and waits for it much later. It completes in between, when rank 1 comes.
    time.sleep(rank)
    work = dist.all_reduce(torch.ones(100), async_op=True)
    while not work.is_completed():
        time.sleep(0.01)
    with torch.profiler.record_function("after completion"):
        time.sleep(0.5)
    work.wait()
    dist.barrier()
    dist.destroy_process_group()
    return total.tolist()


def compiled_ddp():
    class Net(torch.nn.Sequential):
        def forward(self, x):
            x = self[0](x).sin()
            torch._dynamo.graph_break()
            return self[1](x).cos()

    def backend(graph, _):
        graphs.append([node.name for node in graph.graph.nodes])
        return graph.forward

    train.join()
    torch.manual_seed(0)
    graphs, net = [], Net(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(net), backend=backend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        loss = model(torch.ones(4)).sum()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()
    assert len(graphs) >= 2
    return graphs, loss.item().hex()


def pending_at_exit():
    train.join()
    time.sleep(dist.get_rank())
    global pending
    pending = [dist.all_reduce(torch.ones(4), async_op=True) for _ in range(3)]
    if dist.get_rank():
        # The other rank is leaving, and can close its connection before all has been read.
        with contextlib.suppress(RuntimeError):
            pending[-1].wait()


def late_gloo_thread():
    """Gloo's threads give way as soon as they have woken this one, and so still hold DDP's bucket when DDP is freed.

    Returns how many tensors of the bucket's size are left once the next step has begun.
    """
    train.join()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    for _ in range(2):
        model(torch.ones(4)).sum().backward()
    processor = sorted(os.sched_getaffinity(0))[-dist.get_rank()]
    for thread in map(int, os.listdir("/proc/self/task")):
        os.sched_setaffinity(thread, [processor])
        if thread != os.getpid():
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    signal.alarm(DEADLOCK_SECONDS)
    model(torch.ones(4)).sum().backward()
    bucket_size = sum(parameter.numel() for parameter in model.parameters())
    dist.destroy_process_group()
    del model
    gc.collect()
    torch.nn.Linear(1, 1)(torch.ones(1))
    return sum(type(found) is torch.Tensor and found.numel() == bucket_size for found in gc.get_objects())


def pipeline():
    train.join()
    stage, rank = torch.nn.Linear(4, 4), dist.get_rank()
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for _ in range(3):
        passed = torch.ones(4)
        if rank:
            dist.recv(passed, 0)
            stage(passed.requires_grad_()).sum().backward()
            dist.send(passed.grad, 0)
        else:
            output = stage(passed)
            dist.send(output.detach(), 1)
            dist.recv(passed, 1)
            output.backward(passed)
        optimizer.step()
    dist.destroy_process_group()


FAULTS = ("none", "loader", "module", "gc", "hang", "kill", "mismatch")
CASES = {f"{how}-{fault}": functools.partial(train.train, how, fault) for how in ("ddp", "fsdp") for fault in FAULTS}
OTHERS = (every_collective, compiled_ddp, pending_at_exit, pipeline, late_gloo_thread)
forking.run_named(CASES | {case.__name__: case for case in OTHERS})
