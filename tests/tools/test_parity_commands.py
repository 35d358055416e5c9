import json
from pathlib import Path

import numpy as np
import pytest

from caffe_py import demo
from caffe_py.parity.sources.recording import recorder_script
from caffe_tools.cli import main

TWO_FAULTS = Path(__file__).parents[1] / "data" / "dumps" / "two_faults.npz"
MODEL = (demo.DEPLOY, demo.WEIGHTS)
IMAGE = ("--image", demo.IMAGE, "--mean", "104,117,123", "--scale", "1/64")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: main([str(argument) for argument in arguments])


def test_the_demo_passes(run, capsys):
    assert run("parity", "--demo") == 0
    assert "PASS  60 of 60 layers" in capsys.readouterr().out


def test_a_mismatch_exits_1_and_writes_its_reports(run, capsys):
    reports = ("--json", "-", "--html", "r.html", "--csv", "r.csv")
    assert run("parity", *MODEL, "--reference", TWO_FAULTS, *reports) == 1
    assert json.loads(capsys.readouterr().out)["diverged"] == [["pool2"], ["conv6_mbox_priorbox"]]
    assert "pool2" in Path("r.html").read_text("utf-8") and "pool2" in Path("r.csv").read_text()
    overrides = ("--layer-tolerance", "pool2=1", "--layer-tolerance", "PriorBox=1")
    assert run("parity", *MODEL, "--reference", TWO_FAULTS, *overrides) == 0


def test_too_little_evidence_exits_3(run, capsys):
    np.save("zeros.npy", np.zeros((1, 3, 64, 64)))
    assert run("dump", *MODEL, "--input", "zeros.npy", "-o", "out.npz") == 0
    assert run("parity", *MODEL, "--reference", "out.npz", "--html", "r.html") == 3
    assert "INCONCLUSIVE  The input is constant" in capsys.readouterr().out
    assert "verdict inconclusive" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("parity", *MODEL), "--reference"),
        (("parity", *MODEL, "--reference", "absent.npz"), "absent.npz"),
        (("parity", *MODEL, "--reference", "mine.npz", "--json", "mine.npz"), "overwrite"),
        (("parity", "--demo", "--tolerance", "nan"), "finite"),
        (("dump", *MODEL, "-o", "out.npz"), "--image"),
        (("dump", *MODEL, "-o", "out.npz", "--image", demo.IMAGE), "--mean"),
        (("dump", demo.DEPLOY, "-o", "out.npz", *IMAGE), "needs weights"),
    ],
)
def test_unusable_input_exits_2(run, capsys, arguments, words):
    assert run(*arguments) == 2
    assert words in capsys.readouterr().err and not list(Path().iterdir())


def test_a_dump_from_an_image_is_caffes(run):
    assert run("dump", *MODEL, *IMAGE, "--format", "npz", "-o", "out.npz") == 0
    with np.load("out.npz") as ours, np.load(demo.REFERENCE) as caffes:
        for name in ("data", "conv1", "detection_out"):
            np.testing.assert_allclose(ours[name], caffes[name], atol=2e-5)


def test_a_recording_with_gradients_from_an_array(run):
    np.save("data.npy", np.random.default_rng(0).normal(size=(2, 3, 64, 48)))
    assert run("dump", *MODEL, "--input", "data.npy", "--backward", "-o", "out.npz") == 0
    assert run("parity", *MODEL, "--reference", "out.npz", "--backward") == 0


def test_the_recorder_is_written(run):
    assert run("recorder", "-o", "record.py") == 0
    assert Path("record.py").read_text() == recorder_script()
