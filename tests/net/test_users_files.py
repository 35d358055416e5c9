"""Files as users have them, from `Net` to its output."""

import cProfile
import gc
import os
import pstats
import threading

import numpy as np
import pytest

import caffe_py
from caffe_py import demo, limits
from caffe_py.errors import FormatError, LimitError, ShapeError
from caffe_py.runtime import files

NET = """input: "输入" input_dim: [1, 2, 1, 1]  # café
layer { name: "层/é" type: 'InnerProduct' bottom: "输入" top: "y"
        inner_product_param { num_output: 1 weight_filler { value: 0.5f } } }
"""


def test_names_and_paths_in_any_script(tmp_path):
    deploy, weights = tmp_path / "模型 é.prototxt", tmp_path / "权重.caffemodel"
    deploy.write_bytes(NET.replace("\n", "\r\n").encode("utf-8-sig"))
    net = caffe_py.Net(deploy)
    net.params["层/é"][0].data[...] = [3, 5]
    net.save(weights)
    net = caffe_py.Net(deploy, weights, caffe_py.TEST)
    assert net.forward(输入=np.ones((1, 2, 1, 1)))["y"] == 8


def test_swapped_arguments():
    with pytest.raises(FormatError, match="swapped"):
        caffe_py.Net(demo.WEIGHTS, demo.DEPLOY, caffe_py.TEST)


def test_shapes_that_do_not_fit_are_both_given(make_net):
    with pytest.raises(ShapeError, match=r':4: layer "sum".*\(1, 2, 1, 1\).*\(1, 1\)'):
        make_net(NET + 'layer { name: "sum" type: "Eltwise" bottom: ["输入", "y"] top: "z" }')


def test_a_text_file_is_limited(tmp_path):
    with (path := tmp_path / "huge.prototxt").open("wb") as file:
        file.truncate(limits.TEXT_FILE_BYTES + 1)
    with pytest.raises(LimitError, match=r"huge\.prototxt"):
        caffe_py.Net(path)


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs modes and named pipes")
def test_a_private_file_stays_private_and_a_pipe_stays_a_pipe(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    files.write_text(private, "new")
    assert private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(FormatError, match="not a file"):
        files.write_text(pipe, "new")
    threading.Thread(target=pipe.write_bytes, args=[bytes(100)], daemon=True).start()
    with pytest.raises(LimitError, match="99 bytes"):
        files.read_bytes(pipe, limit=99)


def residual_net(blocks):
    return 'input: "x0" input_dim: [1, 2, 4, 4]' + "".join(
        f"""layer {{ name: "c{i}" type: "Convolution" bottom: "x{i}" top: "c{i}"
                     convolution_param {{ num_output: 2 kernel_size: 1 }} }}
            layer {{ name: "s{i}" type: "Eltwise" bottom: ["x{i}", "c{i}"] top: "x{i + 1}" }}"""
        for i in range(blocks)
    )


def test_ten_times_the_layers_take_ten_times_the_calls(make_net):
    def calls(blocks):
        with cProfile.Profile() as profile:
            make_net(residual_net(blocks)).forward()
        return pstats.Stats(profile).total_calls

    calls(2)  # compiles
    assert calls(200) < 11 * calls(20)


def test_changing_input_sizes_leave_nothing_behind(make_net):
    net = make_net(residual_net(1))

    def objects_after(widths):
        for width in widths:
            net.blobs["x0"].reshape(1, 2, 1, width)
            net.forward()
        for _ in range(3):  # each collection stops tracking one more level of nested tuples
            gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(1, 700))  # fills the caches, which are bounded
    assert objects_after(range(700, 1400)) < before + 100
