import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where test_devices.py runs, such as cuda")


@pytest.fixture
def device(request):
    return torch.empty(0, device=request.config.getoption("--device", "cpu")).device
