import shutil
from pathlib import Path

import pytest

import caffe_py
from caffe_py.formats.onnx.builder import Builder
from caffe_tools.cli import main

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

COMMAND = ["export", "deploy.prototxt", "weights.caffemodel"]


@pytest.fixture(autouse=True)
def in_demo_folder(tmp_path, monkeypatch):
    for name in COMMAND[1:]:
        shutil.copy(Path(caffe_py.__file__).parent / "demo" / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_it_checks_and_writes(capsys):
    assert main(COMMAND) == 0
    assert "Checked in ONNX Runtime" in capsys.readouterr().out
    assert [output.name for output in onnx.load("weights.onnx").graph.output] == ["detection_out"]
    assert main(COMMAND) == 2
    assert "weights.onnx exists" in capsys.readouterr().err


def test_outputs_end_the_model_early():
    assert main([*COMMAND, "--output", "tête.onnx", "--outputs", "mbox_loc", "mbox_conf"]) == 0
    model = onnx.load("tête.onnx")
    assert [output.name for output in model.graph.output] == ["mbox_loc", "mbox_conf"]


def test_a_failed_check_leaves_an_earlier_file_as_it_is(monkeypatch, capsys):
    add = Builder.add
    monkeypatch.setattr(
        Builder, "add", lambda self, kind, *a, **k: add(self, kind.replace("Relu", "Abs"), *a, **k)
    )
    Path("model.onnx").write_text("earlier")
    assert main([*COMMAND, "--output", "model.onnx"]) == 1
    assert 'differs from caffe-py in "mbox_loc"' in capsys.readouterr().out
    assert Path("model.onnx").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "weights.caffemodel"], "one of the model's own files"),
        (["--output", "nowhere/model.onnx", "--no-check"], "Cannot write"),
        (["--outputs", "detections_out"], 'Did you mean "detection_out"'),
    ],
)
def test_unusable_arguments(capsys, arguments, message):
    assert main([*COMMAND, *arguments]) == 2
    assert message in capsys.readouterr().err
    assert len(list(Path().iterdir())) == 2
