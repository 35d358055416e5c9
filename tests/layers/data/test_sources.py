"""Each source's own behaviour, and what happens to bad data."""

import os
import threading
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from caffe_py import TRAIN, errors
from caffe_py.formats.datasets.database import open_database, write_database
from caffe_py.images import encode_image, read_image
from caffe_py.proto.caffe_pb2 import AnnotatedDatum, Datum


def database(*records, backend="lmdb", name="db"):
    values = [r if isinstance(r, bytes) else r.SerializeToString() for r in records]
    write_database(name, backend, [(b"key%03d" % i, value) for i, value in enumerate(values)])
    return f'data_param {{ source: "{name}" batch_size: 1 }}'


def pixel(label=0):
    return Datum(channels=1, height=1, width=1, data=b"\7", label=label)


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_records_come_in_key_order_and_wrap(backend, data_net):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    database(*map(pixel, range(600)), backend=backend, name="数据")
    before = {file: file.read_bytes() for file in Path("数据").iterdir()}
    fields = 'type: "Data" data_param { source: "数据" batch_size: 450 }'
    for net in [data_net(fields), data_net(fields)]:
        labels = np.concatenate([net.forward()["label"].copy() for _ in range(3)])
        np.testing.assert_array_equal(labels, np.arange(1350) % 600)
    assert {file: file.read_bytes() for file in Path("数据").iterdir()} == before


def test_float_data(data_net):
    source = database(Datum(channels=5, height=1, width=2, float_data=np.arange(10) / 4))
    net = data_net(f'type: "Data" {source} transform_param {{ mean_value: 1 scale: 2 }}')
    np.testing.assert_array_equal(net.forward()["data"].ravel(), np.arange(10) / 2 - 2)


def test_a_mean_file_is_subtracted_before_mirroring(data_net):
    fields = """type: "Data" data_param { source: "raw" batch_size: 30 }
        transform_param { mean_file: "mean.binaryproto" mirror: %s }"""
    plain, mixed = (data_net(fields % flag).forward()["data"] for flag in ("false", "true"))
    same, flipped = ((mixed == x).all(axis=(1, 2, 3)) for x in (plain, plain[..., ::-1]))
    assert (same != flipped).all() and same.any() and flipped.any()


def test_odd_files_in_a_colour_set_become_colour(data_net):
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
    colour = grey.repeat(3, axis=2)
    images = grey, colour, np.dstack((colour, grey + 9)), colour.astype(np.uint16) * 257
    source = database(*(Datum(data=encode_image(i, "png"), encoded=True) for i in images))
    net = data_net(f'type: "Data" {source}')
    for _ in images:
        np.testing.assert_array_equal(net.forward()["data"][0], colour.transpose(2, 0, 1))


@pytest.mark.parametrize("channels", [1, 4])
def test_a_set_that_is_not_colour_keeps_its_channels(channels, data_net):
    content = encode_image(np.ones((2, 2, channels), np.uint8), "png")
    net = data_net(f'type: "Data" {database(Datum(data=content, encoded=True))}')
    assert net.forward()["data"].shape == (1, channels, 2, 2)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"\xff\xff", "neither a Datum"),
        (Datum(data=b"<html>", encoded=True), "not an image"),
        (Datum(channels=3, height=9, width=9, data=b"short"), r"5 values.*\(3, 9, 9\)"),
        (AnnotatedDatum(datum=pixel()), "AnnotatedData reads"),
    ],
)
def test_a_workers_error_names_the_record_and_comes_in_its_turn(record, message, data_net):
    net = data_net(f'type: "Data" {database(pixel(0), pixel(1), record, pixel(3))}')
    assert [net.forward()["label"].item() for _ in range(2)] == [0, 1]
    with pytest.raises(errors.FormatError, match=f'layer "data".*record "key002".*{message}'):
        net.forward()
    assert net.forward()["label"].item() == 3


def test_a_box_that_is_not_finite_is_refused(data_net):
    record = AnnotatedDatum(datum=pixel(), type=AnnotatedDatum.BBOX)
    record.annotation_group.add().annotation.add().bbox.xmax = np.nan
    with pytest.raises(errors.DataError, match=r"key000.*not finite"):
        data_net(f'type: "AnnotatedData" {database(record)}')


def test_images_of_two_sizes_cannot_share_a_batch(data_net):
    net = data_net('type: "Data" data_param { source: "encoded" batch_size: 2 }')
    with pytest.raises(errors.ShapeError, match=r"1\.png.*\(26, 17, 3\).*\(19, 27, 3\)"):
        net.forward()


def test_a_database_opens_while_another_thread_lets_go_of_it():
    first = open_database("raw")[0]
    for _ in range(200):
        held = [open_database("raw")]
        assert held[0][0] == first
        threading.Thread(target=held.clear).start()


def test_unusable_databases():
    database(name="empty")
    os.truncate("xml/data.mdb", 8192)
    Path("page").mkdir()
    Path("page/data.mdb").write_text("<html>" * 2000)
    for name, message in {
        "nowhere": "no database",
        "raw/data.mdb": "Name the folder",
        "empty": "no records",
        "xml": "cut short",
        "page": "Cannot open",
    }.items():
        with pytest.raises(errors.FormatError, match=message):
            open_database(name)[0]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("crop_size: 20", "19 x 27.*20 x 20"),
        ("crop_h: 3", "together"),
        ("mean_value: [1, 2]", "2 times.*3 channel"),
        ('mean_file: "mean.binaryproto"', r"\(12, 14, 3\).*\(19, 27, 3\)"),
        ('mean_file: "mean.binaryproto" mean_value: 1', "not both"),
        ("resize_param { height: 4 }", "height and a width"),
        ("resize_param { height: 99999 width: 99999 }", "limit"),
        ("expand_param { max_expand_ratio: nan }", "at least 1"),
        ("expand_param { max_expand_ratio: 1e30 }", "limit"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 }", "contrast_upper"),
        ("noise_param { saltpepper: true saltpepper_param { fraction: 1e9 } }", "fraction"),
    ],
)
def test_bad_transforms(transform, message, data_net):
    source = 'data_param { source: "xml" batch_size: 1 }'
    with pytest.raises(errors.CaffeError, match=message):
        data_net(f'type: "AnnotatedData" {source} transform_param {{ {transform} }}', TRAIN)


def test_image_lists_as_users_write_them(data_net):
    Path("set/0.png").rename("set/my 猫.png")
    Path("a.list").write_bytes("\ufeffmy 猫.png\t5 \r\n\r\n1.png 6\r\ngone.png 7".encode())
    fields = 'type: "ImageData" image_data_param { source: "a.list" root_folder: "set" }'
    net = data_net(fields)
    outputs = net.forward()
    np.testing.assert_array_equal(
        outputs["data"][0], read_image("set/my 猫.png").transpose(2, 0, 1)
    )
    assert [outputs["label"].item(), net.forward()["label"].item()] == [5, 6]
    with pytest.raises(errors.FormatError, match=r"a\.list:4.*gone\.png"):
        net.forward()
    Path("a.list").write_text("1.png 1\n2.png 0.7\n")
    with pytest.raises(errors.FormatError, match=r"a\.list:2.*whole-number"):
        data_net(fields)


def test_video_frames_are_skipped_and_end(data_net):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (32, 16))
    for frame in range(9):
        writer.write(np.full((16, 32, 3), 20 * frame, np.uint8))
    writer.release()
    fields = """type: "VideoData" data_param { batch_size: 2 }
        video_data_param { video_type: VIDEO video_file: "%s" skip_frames: 1 }"""
    net = data_net(fields % "clip.avi")
    frames = [np.rint(net.forward()["data"].mean(axis=(1, 2, 3)) / 20).tolist() for _ in range(2)]
    assert frames == [[1, 3], [5, 7]]
    with pytest.raises(errors.DataError, match="ended after 9 frames"):
        net.forward()
    with pytest.raises(errors.FormatError, match=r"none at \"gone\.avi"):
        data_net(fields % "gone.avi")


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ("2 0.8 1 2 12", "expected for each image"),
        ("0 0.8 1 2 3 4", "label above 0"),
        ("2 0.8 90 2 99 9", "outside its image"),
    ],
)
def test_bad_windows(window, message, data_net):
    Path("w.list").write_text(f"# 0\nset/0.png\n3\n19\n27\n1\n{window}\n")
    with pytest.raises(errors.CaffeError, match=f"w.list:7.*{message}"):
        data_net("""type: "WindowData" transform_param { crop_size: 4 }
            window_data_param { source: "w.list" batch_size: 1 fg_fraction: 1 }""").forward()


def test_a_mirrored_window_is_the_plain_one_flipped(data_net):
    fields = """type: "WindowData" transform_param { crop_size: 10 mirror: true }
        window_data_param { source: "windows.list" root_folder: "set"
                            batch_size: 20 fg_fraction: 1 context_pad: 2 }"""
    first, second = np.unique(data_net(fields).forward()["data"], axis=0)
    np.testing.assert_array_equal(first, second[..., ::-1])


def test_hdf5_rows_run_across_files(data_net):
    for name, rows in (
        ("a.h5", np.arange(3)),
        ("none.h5", np.arange(0)),
        ("b.h5", np.arange(3, 5)),
    ):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = np.outer(rows, [1.0, 0.5]), rows
    Path("h5.list").write_text("a.h5\nnone.h5\n\nb.h5\n")
    fields = 'type: "HDF5Data" hdf5_data_param { source: "h5.list" batch_size: 4 }'
    net = data_net(fields)
    for rows in ([0, 1, 2, 3], [4, 0, 1, 2]):
        np.testing.assert_equal(net.forward(), {"data": np.outer(rows, [1, 0.5]), "label": rows})
    with h5py.File("b.h5", "a") as file:
        file.move("label", "labels")
    with pytest.raises(errors.FormatError, match=r'no dataset "label"\. Did you mean "labels"'):
        data_net(fields)


MEMORY = 'type: "MemoryData" memory_data_param { batch_size: 2 channels: 1 height: 1 width: 3 }'


def test_memory_data_cycles_through_the_callers_arrays(data_net):
    net = data_net(MEMORY)
    with pytest.raises(errors.ModelError, match="set_input_arrays"):
        net.forward()
    data, labels = np.arange(12, dtype=np.float32).reshape(4, 1, 1, 3), np.arange(4.0)
    net.set_input_arrays(data, labels)
    for rows in ([0, 1], [2, 3], [0, 1]):
        outputs = net.forward()
        np.testing.assert_array_equal(outputs["data"], data[rows])
        np.testing.assert_array_equal(outputs["label"], labels[rows].reshape(2, 1, 1, 1))
        data += 1
    for bad in [(data[:3], labels[:3]), (data, labels[:2]), (data[..., :2], labels)]:
        with pytest.raises(errors.ShapeError):
            net.set_input_arrays(*bad)


def test_hdf5_output_keeps_every_pass_and_spares_other_files(make_net):
    text = f"""layer {{ name: "in" top: "x" top: "y" {MEMORY} }}
        layer {{ name: "out" type: "HDF5Output" bottom: "x" bottom: "y"
                 hdf5_output_param {{ file_name: "%s" }} }}"""
    data, labels = np.arange(12).reshape(4, 1, 1, 3), np.arange(4).reshape(4, 1, 1, 1)
    net, careless = make_net(text % "out.h5"), make_net(text % "labels.list")
    assert not Path("out.h5").exists()
    net.set_input_arrays(data, labels)
    net.forward()
    net.forward()
    with h5py.File("out.h5") as file:
        np.testing.assert_equal([file["data"][()], file["label"][()]], [data, labels])
    careless.set_input_arrays(data, labels)
    with pytest.raises(errors.FormatError, match="not an HDF5 file"):
        careless.forward()
