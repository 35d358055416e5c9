"""What all commands share: exit statuses, and the bytes that they print."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from caffe_py import demo
from caffe_tools.cli import COMMANDS, main

NAME = "卷积→é"
NET = f"""input: "x" input_dim: [1, 1, 2, 2]
    layer {{ name: "{NAME}" type: "AbsVal" bottom: "x" top: "{NAME}" }}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net").write_text(NET, encoding="utf-8")
    x = np.array([[[[1, -2], [3, -4]]]], "f")
    np.save("x.npy", x)
    np.savez("dump.npz", **{"x": x, NAME: abs(x)})


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_that_cannot_be_imported_gives_no_verdict(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, f"caffe_tools.{command}", None)
    assert main([command]) == 70
    assert "ModuleNotFoundError" in capsys.readouterr().err


@pytest.mark.parametrize(
    "error", [KeyError("\x1b[2J"), SystemExit(), SystemExit(1), SystemExit(3), SystemExit("no")]
)
def test_an_unexpected_exception_gives_no_verdict(error, monkeypatch, capsys):
    def fail(args):
        raise error

    monkeypatch.setattr("caffe_tools.parity.run", fail)
    assert main(["parity", "--demo"]) == 70
    printed = capsys.readouterr().err
    assert "Traceback" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(("arguments", "status"), [("dump --help", 0), ("dump", 2), ("", 2)])
def test_usage_keeps_its_status(arguments, status):
    with pytest.raises(SystemExit) as ended:
        main(arguments.split())
    assert ended.value.code == status


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_gives_no_verdict(flags):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "caffe_tools", "inspect", demo.DEPLOY, *flags]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def piped_on_windows(command):
    """The bytes of standard output and standard error."""
    streams = [io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n") for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        assert main(command.split()) == 0
    return [stream.detach().getvalue() for stream in streams]


@pytest.mark.parametrize("command", ["inspect net", "parity net --reference dump.npz"])
def test_a_piped_table_is_utf8(command):
    assert NAME in piped_on_windows(command)[0].decode()


@pytest.mark.parametrize("report", ["html", "json", "csv"])
def test_a_piped_report_is_utf8_with_its_own_line_ends(report):
    out, table = piped_on_windows(f"parity net --reference dump.npz --{report} -")
    text = str(json.loads(out)) if report == "json" else out.decode()
    assert NAME in text
    assert NAME in table.decode()
    assert b"\r\r" not in out


def test_dump_fills_an_empty_folder_without_replacing_it():
    Path("out").mkdir()
    before = Path("out").stat().st_ino
    assert main(["dump", "net", "--input", "x.npy", "--format", "npy", "-o", "out"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["x.npy", f"{NAME}.npy"]
    assert Path("out").stat().st_ino == before


def test_a_failed_dump_leaves_the_folder_empty():
    twin = 'layer { name: "t" type: "AbsVal" bottom: "x" top: "a/" }'
    Path("net").write_text(NET + twin + twin.replace("a/", "a:"), encoding="utf-8")
    Path("out").mkdir()
    assert main(["dump", "net", "--input", "x.npy", "--format", "npy", "-o", "out"]) == 2
    assert not list(Path("out").iterdir())
