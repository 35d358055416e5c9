"""Whichever file of whichever command is unusable, it says so and exits with status 2."""

import shutil
from pathlib import Path

import pytest

from caffe_py import demo
from caffe_tools.cli import main

DARKNET = Path(__file__).parents[1] / "data/golden/darknet"
GOOD = {
    "net": demo.DEPLOY,
    "weights": demo.WEIGHTS,
    "image": demo.IMAGE,
    "dump": demo.REFERENCE,
    "cfg": DARKNET / "net.cfg",
}
READERS = [
    "parity BAD weights --reference dump",
    "parity net BAD --reference dump",
    "parity net weights --reference BAD",
    "parity net weights --reference dump --map BAD",
    "parity net weights --reference dump --input BAD",
    "dump BAD weights -o out.npz --image image --mean 0",
    "dump net BAD -o out.npz --image image --mean 0",
    "dump net weights -o out.npz --image BAD --mean 0",
    "dump net weights -o out.npz --image image --mean-file BAD",
    "detect BAD weights image --mean 0",
    "detect net BAD image --mean 0",
    "detect net weights BAD --mean 0",
    "inspect BAD",
    "inspect net BAD",
    "export BAD weights",
    "export net BAD",
    "bench BAD",
    "convert_darknet BAD",
    "convert_darknet cfg BAD",
    "train -solver BAD",
    "test -model BAD -weights weights",
    "test -model dummy -weights BAD",
    "time -model BAD",
    "plot BAD",
    "preview BAD",
    "convert_annoset . BAD out",
    "convert_imageset . BAD out",
    "compute_image_mean BAD",
    "upgrade_net_proto_text BAD out",
]
UNUSABLE = {
    "missing": lambda path: None,
    "folder": Path.mkdir,
    "empty": Path.touch,
    "page": lambda path: path.write_text("<!DOCTYPE html>\n<html>[/bold]"),
    "binary": lambda path: path.write_bytes(bytes(range(256))),
    "escapes": lambda path: path.write_text("\x1b]0;title\x07 [/bold] \x1b[2J"),
}
NAME = "[/bold]\x1b[2J"
DUMMY = f'layer {{ type: "DummyData" top: "{NAME}" dummy_data_param {{ shape {{ dim: 1 }} }} }}'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in GOOD.items():
        shutil.copy(source, name)
    Path("dummy").write_text(DUMMY)


@pytest.mark.parametrize("command", READERS)
def test_an_unusable_file_is_named(command, capsys):
    for kind, make in UNUSABLE.items():
        make(path := Path(f"{kind}-file"))
        before = set(Path().iterdir())
        assert main(command.replace("BAD", str(path)).split()) == 2, kind
        printed = "".join(capsys.readouterr())
        assert str(path) in printed
        assert "\x1b" not in printed
        assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "command",
    [
        "upgrade_net_proto_text net image/out",
        "convert_darknet cfg -o image/out",
        "recorder -o image/out.py",
        "inspect net --draw image/out.dot",
        "dump net weights -o image/out.npz --image image --mean 0",
        "dump net weights -o image/out --format npy --image image --mean 0",
        "detect net weights image --mean 0 --draw image/out",
        "parity net weights --reference dump --html image/out.html",
    ],
)
def test_an_output_that_cannot_be_written_is_named(command, capsys):
    assert main(command.split()) == 2
    assert "image/out" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "inspect named named.caffemodel",
        "dump named named.caffemodel -o out.npz --image image --mean 0",
        "parity named named.caffemodel --reference named.npz",
        "test -model dummy -weights named.caffemodel -iterations 1",
        "time -model named -iterations 1",
        "train -solver solver",
    ],
)
def test_names_are_printed_as_text(command, capsys, make_net):
    text = f"""name: "{NAME}" input: "x" input_dim: [1, 3, 4, 4]
        layer {{ name: "{NAME}" type: "InnerProduct" bottom: "x" top: "{NAME}" loss_weight: 1
                 inner_product_param {{ num_output: 1 weight_filler {{ value: 1 }} }} }}"""
    Path("named").write_text(text)
    Path("solver").write_text('net: "named" base_lr: 0.1 lr_policy: "fixed" max_iter: 1 display: 1')
    make_net(text).save("named.caffemodel")
    main(
        ["dump", "named", "named.caffemodel", "-o", "named.npz", "--image", "image", "--mean", "0"]
    )
    assert main(command.split()) == 0
    printed = "".join(capsys.readouterr())
    assert "\x1b" not in printed
    assert command.startswith("dump") or r"[/bold]\x1b[2J" in printed
