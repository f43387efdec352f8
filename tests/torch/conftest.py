"""Each test runs on each torch that tests/torch/run names."""

import os

import pytest
from torch_jobs import Torch


@pytest.fixture(scope="session", params=os.environ["TORCH_PREFIXES"].split(":"), ids=os.path.basename)
def torch(request: pytest.FixtureRequest) -> Torch:
    return Torch(request.param)
