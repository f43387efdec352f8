"""Each test runs on the torch that tests/torch/run names."""

import os

import pytest
from torch_jobs import Torch


@pytest.fixture(scope="session", params=[os.environ["TORCH_PREFIX"]], ids=os.path.basename)
def torch(request: pytest.FixtureRequest) -> Torch:
    return Torch(request.param)
