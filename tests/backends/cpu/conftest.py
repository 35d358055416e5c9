import pytest

from caffe_py.backends.cpu import winograd


@pytest.fixture
def uses(monkeypatch):
    """Takes Winograd's algorithm wherever it can be used, whatever this CPU makes of it."""
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args: calls.append(convolve(*args)))
    monkeypatch.setattr("caffe_py.backends.cpu.convolution._pays", lambda *args: True)
    return calls
