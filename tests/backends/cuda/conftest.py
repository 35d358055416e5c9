import shutil
import sys

import pytest

from caffe_py.errors import DeviceError
from caffe_py.runtime import device

from . import stand_in


def _why_no_gpu():
    try:
        device.gpu(0)
    except DeviceError as error:
        return str(error)
    return None


WHY_NO_GPU = _why_no_gpu()


@pytest.fixture
def real_gpu():
    if WHY_NO_GPU:
        pytest.skip(WHY_NO_GPU)
    return device.gpu(0)


_STAND_IN = device.Device("gpu:0", stand_in.xp)


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """Makes the stand-in GPU 0."""
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("Running the CUDA sources without a GPU needs g++ on Linux.")
    monkeypatch.setitem(device._gpus, 0, _STAND_IN)
    return _STAND_IN


@pytest.fixture(params=["stand_in_gpu"] if WHY_NO_GPU else ["stand_in_gpu", "real_gpu"])
def gpu(request):
    """Runs a test on the stand-in and, if there is a GPU, on that too."""
    chosen = request.getfixturevalue(request.param)
    with device.using(chosen):
        yield chosen
