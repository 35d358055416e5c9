"""A small regression problem in the working folder, and ways to train it."""

import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from caffe_py.proto.caffe_pb2 import SolverParameter

NET = """
name: "line"
layer { name: "data" type: "HDF5Data" top: "x" top: "y"
        hdf5_data_param { source: "list.txt" batch_size: %d } }
layer { name: "hidden" type: "InnerProduct" bottom: "x" top: "h"
        inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "tanh" type: "TanH" bottom: "h" top: "h" }
layer { name: "out" type: "InnerProduct" bottom: "h" top: "guess"
        inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "guess" bottom: "y" top: "loss" }
"""
SOLVER = """
net: "net.prototxt" base_lr: 0.05 lr_policy: "fixed" momentum: 0.9 max_iter: 10
snapshot_prefix: "run" random_seed: 1
"""


class Project:
    def __init__(self):
        h5py = pytest.importorskip("h5py")
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((56, 3), np.float32)
        self.y = self.x @ rng.standard_normal((3, 2), np.float32)
        with h5py.File("data.h5", "w") as file:
            file["x"], file["y"] = self.x, self.y
        Path("list.txt").write_text("data.h5\n")
        self.net()

    def net(self, batch=4, extra=""):
        Path("net.prototxt").write_text(NET % batch + extra)

    def solver(self, changes=""):
        settings = text_format.Merge(changes, text_format.Parse(SOLVER, SolverParameter()))
        Path("solver.prototxt").write_text(text_format.MessageToString(settings))
        return "solver.prototxt"

    def start(self, *arguments, launcher=(), python=("-m", "caffe_tools")):
        command = [*launcher, sys.executable, *python, *arguments]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    @staticmethod
    def weights(net):
        return np.concatenate([p.blob.host_array().ravel() for p in net.learnable])

    @staticmethod
    def snapshots():
        return sorted(path.name for path in Path().glob("*_iter_*"))


@pytest.fixture
def project(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    caplog.set_level(logging.INFO, "caffe_py")
    return Project()
