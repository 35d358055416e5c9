"""The recorder's script, run here on caffe-py's own `import caffe`."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from caffe_py import demo
from caffe_py.parity.sources.recording import recorder_script


@pytest.fixture
def script(tmp_path):
    (tmp_path / "record.py").write_text(recorder_script())
    return tmp_path / "record.py"


def test_its_recording_is_plain_numpy_and_passes(ssd, script, tmp_path, monkeypatch):
    np.save(tmp_path / "data.npy", ssd.inputs["data"])
    arguments = [demo.DEPLOY, demo.WEIGHTS, "--input", "data.npy", "--backward", "-o", "out.npz"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_minloglevel", "2")
    monkeypatch.setattr(sys, "argv", [str(each) for each in (script, *arguments)])
    runpy.run_path(str(script), run_name="__main__")
    with np.load("out.npz", allow_pickle=False) as recording:
        manifest = json.loads(recording["__manifest__"].tobytes())
        names = [layer["name"] for layer in manifest["layers"]]
        assert recording[f"top/{names.index('conv1')}/0"].min() < 0  # before its ReLU
    assert manifest["sha256"].keys() == {"deploy", "weights"}
    result = ssd.check("out.npz", backward=True)
    assert result.passed and len(result.gradients) > 100 and not result.not_compared
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npy", "out.npz", "record.py"]


def test_it_strips_save_output_param_and_nothing_else(script):
    strip = runpy.run_path(str(script))["without_field"]
    block = b'save_output_param: { output_directory: "a}b" # }\n resize_param < height: 1 > }'
    others = b'name: "save_output_param" # save_output_param {\n'
    assert strip(others + block + b" x: 1 " + block, b"save_output_param") == others + b" x: 1 "


def test_it_compiles_under_python_2(script):
    python = shutil.which("python2.7")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("python2.7 is not on PATH")
    subprocess.run([python, "-m", "py_compile", script], check=True)
