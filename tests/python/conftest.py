import pytest
import torch
from support import DEVICE


def pytest_sessionstart(session):
    if DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.exit("Skipped: no GPU", returncode=0)
