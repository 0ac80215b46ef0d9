import pytest
import torch

from tests.inference.cohort import cohort, trained


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """These models are so small that threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def fusion():
    return trained(
        cohort(), options={"epochs": 6, "max_tokens": 400}, synthetic=True, attachments={"note": b"kept"}
    )
