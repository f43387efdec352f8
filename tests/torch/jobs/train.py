"""A job of two ranks that knows nothing of steptrace: `train.py ddp|fsdp FAULT`. The fault strikes rank 1 in step 7."""

import gc
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS, FAULTY_STEP, BATCH = 12, 7, 2
USUAL_SECONDS, FAULT_SECONDS = 0.04, 1.5
strikes = None


def join():
    store = Path(f"store-{os.environ['TORCHELASTIC_RESTART_COUNT']}").resolve()
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=int(os.environ["RANK"]), world_size=2)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        if strikes("loader", index / BATCH):
            time.sleep(FAULT_SECONDS)
        return torch.full([8], index / 10), torch.ones(8)


class Block(nn.Linear):
    step = None

    def forward(self, x):
        time.sleep(USUAL_SECONDS / 2)
        if strikes("module", self.step):
            time.sleep(FAULT_SECONDS)
        if strikes("hang", self.step):
            Path("stuck").touch()
            time.sleep(600)
        if strikes("kill", self.step) and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            time.sleep(FAULT_SECONDS)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(8, 8), Block(8, 8)])
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(8, 8))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(FAULT_SECONDS)


def distribute(net, strategy):
    if strategy == "ddp":
        return nn.parallel.DistributedDataParallel(net)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for part in [*net.blocks, net]:
        fully_shard(part, mesh=mesh)
    return net


def train(strategy, fault):
    global strikes
    join()

    def strikes(kind, step):
        return (kind, step, dist.get_rank()) == (fault, FAULTY_STEP, 1)

    # A full collection takes a tenth of a second once torch is imported, and would be a fault of its own.
    gc.freeze()
    torch.manual_seed(0)
    net = Net()
    model = distribute(net, strategy)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for step, (x, y) in enumerate(torch.utils.data.DataLoader(Samples(), batch_size=BATCH)):
        net.blocks[1].step = step
        if strikes("mismatch", step):
            Path("stuck").touch()
            dist.broadcast(torch.ones(3), 0)
        loss = nn.MSELoss()(model(x), y)
        if strikes("gc", step):
            Garbage()
            gc.collect()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item().hex())
    dist.barrier()
    dist.destroy_process_group()
    # FSDP keeps gloo's threads alive, and they need the GIL to free their last tensors. If Python is shutting down by
    # then, torch aborts, with or without a recorder.
    time.sleep(0.5)
    return losses


if __name__ == "__main__":
    train(*sys.argv[1:])
