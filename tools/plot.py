"""Plots the loss, the test scores and the learning rate of our logs or Caffe's."""

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import Any, TypeAlias

from caffe_py.errors import FormatError
from caffe_py.runtime import files
from caffe_py.runtime.extras import require

Curve: TypeAlias = dict[int, float]
"""Values by iteration. A resumed run's replace those that it repeats."""
Panels: TypeAlias = dict[str, dict[str, Curve]]

_LOSS, _RATE = "loss", "learning rate"
_MOST_PANELS = 12
_NUMBER = r"(?P<value>[-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?))"
_ITERATION = re.compile(r"\] Iteration (?P<iteration>\d{1,18})(?: \([^)]*\))?, (?P<rest>.*)")
_MEASURE = re.compile(rf"(?P<name>loss|lr) = {_NUMBER}")
_TEST_NET = re.compile(r"Testing net \(#(?P<net>\d+)\)")
_TEST_OUTPUT = re.compile(rf"Test net output #\d+: (?P<name>\S+) = {_NUMBER}(?P<weighted> \(\*)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="logs of `train`")
    parser.add_argument(
        "-o", "--output", type=Path, help="a .png, .svg or .pdf file (default: LOG.png)"
    )


def run(args: argparse.Namespace) -> int:
    output = args.output or Path(f"{args.logs[0]}.png")
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FormatError(f"The plot {output} must end in .png, .svg or .pdf.")
    figure = _draw({str(path): read_log(path) for path in args.logs})
    with files.replacing(output) as partial:
        figure.savefig(partial, format=output.suffix[1:].lower(), dpi=120)
    print(f"Wrote {output}")
    return 0


def read_log(path: Path) -> Panels:
    """The curves of each panel. A test output that has a loss weight goes with the loss."""
    panels: Panels = {}
    iteration, net = 0, "test"
    seen: Counter[str] = Counter()

    def add(panel: str, curve: str, value: str) -> None:
        panels.setdefault(panel, {}).setdefault(curve, {})[iteration] = float(value)

    for line in files.read_text(path).splitlines():
        if step := _ITERATION.search(line):
            iteration = int(step["iteration"])
            if measure := _MEASURE.match(step["rest"]):
                add(_LOSS if measure["name"] == "loss" else _RATE, "train", measure["value"])
            elif test := _TEST_NET.match(step["rest"]):
                net, seen = "test" if test["net"] == "0" else f"test #{test['net']}", Counter()
        elif output := _TEST_OUTPUT.search(line):
            name = output["name"]
            curve = f"{net} {name}" + (f"[{seen[name]}]" if seen[name] else "")
            add(_LOSS if output["weighted"] else name, curve, output["value"])
            seen[name] += 1
    if not panels:
        raise FormatError(
            f'{path} has no line such as "Iteration 10, loss = 1.5". The log is on standard '
            "error: save it with 2> or -log_dir."
        )
    return panels


def _draw(logs: dict[str, Panels]) -> Any:
    found = dict.fromkeys(title for panels in logs.values() for title in panels)
    titles = sorted(found, key=lambda title: (title != _LOSS) + (title == _RATE))
    if len(titles) > _MOST_PANELS:
        print(f"Plotting the first {_MOST_PANELS} of {len(titles)} quantities.")
        del titles[_MOST_PANELS:]
    figure = require("matplotlib.figure", "Plotting").Figure(
        figsize=(9, 1 + 2.2 * len(titles)), layout="constrained"
    )
    column = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    for axes, title in zip(column, titles, strict=True):
        curves = {
            f"{name} ({log})" if len(logs) > 1 else name: sorted(curve.items())
            for log, panels in logs.items()
            for name, curve in panels.get(title, {}).items()
        }
        for label, points in curves.items():
            axes.plot(
                *zip(*points, strict=True),
                label=_plain(label),
                marker="." if len(points) < 50 else "",
                drawstyle="steps-post" if title == _RATE else "default",
            )
        if title == _RATE and any(rate > 0 for points in curves.values() for _, rate in points):
            axes.set_yscale("log")
        axes.set_ylabel(_plain(title))
        axes.grid(alpha=0.3)
        if len(curves) <= _MOST_PANELS:
            axes.legend()
    column[-1].set_xlabel("iteration")
    return figure


def _plain(text: str) -> str:
    """Matplotlib reads $...$ as maths, and cannot draw bytes that were not UTF-8."""
    return text.encode(errors="replace").decode().replace("$", r"\$")
