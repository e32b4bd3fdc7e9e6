import sys
from pathlib import Path

import pytest
import torch

# For the cells' equations in plain PyTorch.
sys.path.append(str(Path(__file__).parents[3] / "scripts"))
# On tensors this small, PyTorch's threads would only wait for each other.
torch.set_num_threads(1)


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)
