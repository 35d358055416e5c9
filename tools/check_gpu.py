"""`caffe-py check_gpu`: the whole GPU path against the CPU, and then how fast it is."""

import argparse
import itertools
import logging
import statistics
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.table import Table

from caffe_py import demo
from caffe_py.errors import ModelError
from caffe_py.runtime import device
from caffe_py.runtime.device import Array, Device
from caffe_py.training.log import logger

from ._text import plain, plain_console

if TYPE_CHECKING:
    from caffe_py.net import Net

_BATCHES = (1, 32)
_TIMED_PASSES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("deploy", nargs="?", type=Path, help="the model to time (default: the demo)")
    add("weights", nargs="?", type=Path, help="its weights (default: its fillers)")
    add("--gpu", type=int, default=0, metavar="N", help="the GPU to check (default: 0)")


def run(args: argparse.Namespace) -> int:
    gpu, console = device.gpu(args.gpu), plain_console()
    deploy, weights = (args.deploy, args.weights) if args.deploy else (demo.DEPLOY, demo.WEIGHTS)
    net = _load(deploy, weights)
    name = gpu.xp.cuda.runtime.getDeviceProperties(args.gpu)["name"].decode()
    console.print(plain(f"GPU {args.gpu}: {name}"))
    if not _check(gpu, console):
        console.print("The GPU path fails, so it is not timed.")
        return 1
    console.print()
    console.print(plain(f"{deploy}, from a host array to host outputs:"))
    with device.using(gpu):
        console.print(_benchmark(net))
    return 0


def _load(deploy: Path, weights: Path | None) -> "Net":
    from caffe_py.net import Net

    net = Net(deploy, weights=weights)
    if len(net.inputs) != 1:
        raise ModelError(f"{deploy} should have one input, but has {net.inputs or 'none'}.")
    return net


def _check(gpu: Device, console: Console) -> bool:
    from ._gpu_checks import checks

    passed, level = True, logger.level
    logger.setLevel(logging.WARNING)  # solvers log as they go
    try:
        for family, members in itertools.groupby(checks(gpu), lambda check: check.family):
            group, failures = list(members), []
            for check in group:
                try:
                    check.run()
                except Exception as error:  # CuPy's have no common base, and each is a finding
                    failures.append(f"  {check.name}: {type(error).__name__}: {error}")
            verdict = "FAILED" if failures else "ok"
            console.print(f"{family:<16}{verdict:<8}{len(group) - len(failures)} of {len(group)}")
            for failure in failures:
                console.print(failure)
            passed &= not failures
    finally:
        logger.setLevel(level)
    return passed


def _benchmark(net: "Net") -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("Batch", "Median ms", "Images/s"):
        table.add_column(title, justify="right")
    blob, rng = net.blobs[net.inputs[0]], np.random.default_rng(0)
    for batch in _BATCHES:
        blob.reshape(batch, *blob.shape[1:])
        images = rng.standard_normal(blob.shape, np.float32)
        _seconds(net, images)  # compiles kernels and fills the memory pool
        median = statistics.median(_seconds(net, images) for _ in range(_TIMED_PASSES))
        table.add_row(str(batch), f"{1000 * median:.2f}", f"{batch / median:.0f}")
    return table


def _seconds(net: "Net", images: Array) -> float:
    """Reading the outputs waits for the GPU."""
    start = time.perf_counter()
    net.blobs[net.inputs[0]].load(images)
    net.forward()
    return time.perf_counter() - start
