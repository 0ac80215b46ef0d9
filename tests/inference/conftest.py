from contextlib import contextmanager

import pytest
import torch
from threadpoolctl import threadpool_limits

from tests.inference.cohort import cohort, trained


@contextmanager
def one_thread():
    """These models are so small that threads only wait for each other."""
    threads = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module", autouse=True)
def _on_one_thread():
    with one_thread():
        yield


@pytest.fixture(scope="session")
def fusion():
    options = {"epochs": 6, "max_tokens": 400}
    with one_thread():
        return trained(cohort(), options=options, synthetic=True, attachments={"note": b"kept"})
