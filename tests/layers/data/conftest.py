import shutil
from pathlib import Path

import numpy as np
import pytest

import caffe_py
from caffe_py.formats.datasets.database import write_database
from caffe_py.training import prefetch, ranks

RECORDED = Path(__file__).parents[2] / "data" / "data_layers"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder holds the small image set, and the databases that Caffe made of it."""
    shutil.copytree(RECORDED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    databases = {}
    for name, value in np.load("records.npz").items():
        database, key = name.split("/")
        databases.setdefault(database, []).append((key.encode(), value.tobytes()))
    for database, entries in databases.items():
        write_database(database, "lmdb", entries)
    yield tmp_path
    prefetch.set_workers(None)
    ranks.set_current(0, 1)


@pytest.fixture
def data_net(make_net):
    """data_net(layer's fields, phase, seed) is a net of one layer, with tops data and label."""

    def make(fields, phase=caffe_py.TEST, seed=1):
        caffe_py.runtime.random.set_random_seed(seed)
        return make_net(f'layer {{ name: "data" top: "data" top: "label" {fields} }}', phase)

    return make
