"""Order and randomness: workers, ranks, resuming, forking and stopping."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import h5py
import numpy as np
import pytest

from caffe_py import TEST, TRAIN
from caffe_py.training import prefetch, ranks

LAYERS = {
    "AnnotatedData": """data_param { source: "xml" batch_size: BATCH }
        transform_param {
          mirror: true crop_size: 8 mean_value: 9
          resize_param { height: 10 width: 10 interp_mode: [LINEAR, AREA] }
          expand_param { prob: 0.5 max_expand_ratio: 3 }
          distort_param { brightness_prob: 0.5 brightness_delta: 32 hue_prob: 0.5 hue_delta: 18 }
        }
        annotated_data_param { batch_sampler { sampler { min_scale: 0.3 } max_sample: 2 } }""",
    "Data": """data_param { source: "raw" batch_size: BATCH }
        transform_param { mirror: true crop_size: 8 }""",
    "ImageData": """transform_param { crop_size: 8 } image_data_param {
        source: "labels.list" root_folder: "set" shuffle: true rand_skip: 2 batch_size: BATCH }""",
    "HDF5Data": 'hdf5_data_param { source: "h5.list" shuffle: true batch_size: BATCH }',
    "WindowData": """transform_param { crop_size: 8 mirror: true } window_data_param {
        source: "windows.list" root_folder: "set/" batch_size: BATCH }""",
}
every_layer = pytest.mark.parametrize("kind", LAYERS)


@pytest.fixture
def stream(data_net):
    for name, rows in (("a.h5", np.arange(5)), ("b.h5", np.arange(5, 8))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = np.outer(rows, [1, 2]), rows
    Path("h5.list").write_text("a.h5\nb.h5\n")

    def make(kind, batch=4, phase=TRAIN, seed=1):
        return data_net(f'type: "{kind}" ' + LAYERS[kind].replace("BATCH", str(batch)), phase, seed)

    return make


def take(net, passes):
    return [{k: v.copy() for k, v in net.forward().items()} for _ in range(passes)]


@every_layer
def test_the_seed_decides_and_the_workers_do_not(kind, stream):
    runs = []
    for workers in (0, 1, 5):
        prefetch.set_workers(workers)
        runs.append(take(stream(kind), 6))
    np.testing.assert_equal(runs[1], runs[0])
    np.testing.assert_equal(runs[2], runs[0])
    with pytest.raises(AssertionError):
        np.testing.assert_equal(take(stream(kind, seed=2), 6), runs[0])


@every_layer
def test_two_ranks_see_one_batch_of_twice_the_size(kind, stream):
    whole = take(stream(kind, 6), 4)
    for rank in range(2):
        ranks.set_current(rank, 2)
        for share, batch in zip(take(stream(kind, 3), 4), whole, strict=True):
            np.testing.assert_array_equal(share["data"], batch["data"][rank::2])


def test_every_rank_tests_on_all_the_data(stream):
    alone = take(stream("Data", phase=TEST), 2)
    ranks.set_current(1, 2)
    np.testing.assert_equal(take(stream("Data", phase=TEST), 2), alone)


@every_layer
def test_resume_continues_the_stream(kind, stream):
    whole, resumed = take(stream(kind), 9), stream(kind)
    resumed.forward()
    resumed.layers[0].resume(7)
    np.testing.assert_equal(take(resumed, 2), whole[7:])


@pytest.mark.parametrize(("kind", "labels"), [("ImageData", [1, 4, 7]), ("HDF5Data", range(8))])
def test_an_epoch_has_each_record_once_in_a_new_order(kind, labels, stream):
    epochs = [tuple(b["label"]) for b in take(stream(kind, len(labels), seed=1), 12)]
    if kind == "ImageData":  # rand_skip may have moved the start
        flat = np.concatenate(epochs)
        shifts = [flat[s : s + 33].reshape(-1, 3) for s in range(3)]
        epochs = next(map(tuple, e) for e in shifts if (np.sort(e) == labels).all())
    epochs = list(epochs)
    assert all(sorted(epoch) == list(labels) for epoch in epochs)
    assert len(set(epochs)) > 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ["AnnotatedData", "HDF5Data"])
def test_a_forked_child_reads_on(kind, stream):
    net, context = stream(kind), multiprocessing.get_context("fork")
    net.forward()
    results = context.Queue()
    child = context.Process(target=lambda: results.put(take(net, 12)), daemon=True)
    child.start()
    np.testing.assert_equal(results.get(timeout=60), take(net, 12))
    child.join()


def test_workers_end_with_their_net(stream):
    before = set(threading.enumerate())
    net = stream("AnnotatedData")
    take(net, 3)
    workers = {t for t in set(threading.enumerate()) - before if t.name.startswith("caffe-py-data")}
    assert workers
    del net
    gc.collect()
    for worker in workers:
        worker.join(60)
        assert not worker.is_alive()


def test_the_interpreter_exits_and_a_thread_may_outlive_the_main_one():
    script = """if True:
        import threading
        from caffe_py.training.prefetch import Prefetcher

        squares = Prefetcher(lambda i: i * i, threads=2, depth=4)
        squares[0]
        def go_on():
            threading.main_thread().join()
            print(sum(squares[i] for i in range(1, 20)))
        threading.Thread(target=go_on).start()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"2470", b"")


def test_a_shuffled_order_goes_with_its_net(make_net, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"] = np.arange(9.0)
    (tmp_path / "rows").write_text(str(tmp_path / "rows.h5"))
    settings = f'source: "{(tmp_path / "rows").as_posix()}" batch_size: 2 shuffle: true'
    net = make_net(f'layer {{ type: "HDF5Data" top: "x" hdf5_data_param {{ {settings} }} }}')
    net.forward()
    order = weakref.ref(net.layers[0].feed.shuffled(9, 0, 0))
    assert order() is not None
    del net
    gc.collect()
    assert order() is None
