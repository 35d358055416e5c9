import os
import subprocess
import sys

import numpy as np
import pytest

from caffe_py.runtime import threads


@pytest.fixture
def five_threads():
    threads.set_num_threads(5)
    yield
    threads.set_num_threads(None)


@pytest.mark.parametrize(("quota", "most"), [("50000 100000", 1), ("max 100000", 64), (None, 64)])
def test_threads_follow_affinity_and_quota(quota, most, tmp_path, monkeypatch):
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CPU_MAX", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert threads.get_num_threads() == most


def test_each_item_is_done_once(five_threads):
    def count(start, stop, counts):
        counts[start:stop] += 1

    counts = np.zeros(103, int)
    threads.parallel_for(count, len(counts), counts, work=10**9)
    assert (counts == 1).all()


def test_a_workers_error_reaches_the_caller(five_threads):
    with pytest.raises(ZeroDivisionError):
        threads.parallel_for(lambda start, stop: 1 / (stop - 100), 100, work=10**9)


def test_a_second_process_compiles_nothing():
    command = [sys.executable, "-m", "caffe_tools", "parity", "--demo"]
    subprocess.run(command, check=True, capture_output=True)
    assert b"compiling" not in subprocess.run(command, check=True, capture_output=True).stderr
