"""Formats, names and damaged files."""

import io
import json
import zipfile

import numpy as np
import pytest

import caffe_py
from caffe_py.errors import CaffeError, FormatError, LimitError
from caffe_py.parity.writing import write_dump, write_recording


@pytest.fixture
def model(small):
    return small("a/b Convolution data a/b", "a/b/relu ReLU a/b a/b", "卷积.2 Convolution a/b out")


def fed(model, batch=1):
    net = caffe_py.Net(model.deploy, model.weights, caffe_py.TEST)
    net.blobs["data"].reshape(batch, 3, 8, 8)
    net.blobs["data"].data[...] = np.random.default_rng(1).normal(size=(batch, 3, 8, 8))
    return net


def save_folder(folder, arrays, suffix, save):
    folder.mkdir()
    for name, array in arrays.items():
        save(folder / f"{name.replace('/', '_')}{suffix}", array)
    return folder


@pytest.mark.parametrize("form", ["recording", "npz", "npy", "ascend", "nnie"])
def test_what_is_written_is_read_with_its_batch(model, tmp_path, form):
    path = tmp_path / "dump"
    if form == "recording":
        write_recording(fed(model, 3), path, model.weights)
    else:
        write_dump(fed(model, 3), path, form)
    result = model.check(path)
    assert result.passed and not result.unmatched and not result.findings
    assert result["卷积.2"].shape == (3, 4, 8, 8)


@pytest.mark.parametrize("style", ["%.3f", "%.4g", "%.3e", "%.18e"])
def test_text_is_judged_at_its_printed_precision(model, tmp_path, style):
    def save(path, array):
        rows = array.reshape(-1, 8)
        np.savetxt(path, rows, style, newline="\r\n", header="values", encoding="utf-8-sig")

    dump = model.port()
    assert model.check(save_folder(tmp_path / "sound", dump, ".txt", save))
    dump["out"][0, 0, 0, 0] += 0.02
    assert model.check(save_folder(tmp_path / "wrong", dump, ".txt", save)).diverged == [["卷积.2"]]


def test_short_numbers_are_not_taken_for_coarse_ones(model, tmp_path):
    dump = model.port(inputs={"data": np.zeros((1, 3, 8, 8))})
    folder = save_folder(tmp_path / "dump", dump, ".txt", lambda p, a: np.savetxt(p, a.ravel()))
    (folder / "out.txt").write_text("0 " * dump["out"].size)
    assert not model.check(folder)


def as_text(folder, dump):
    return save_folder(folder, dump, ".txt", lambda path, array: np.savetxt(path, array.ravel()))


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda out: out.ravel()[:-9], "247 numbers, which are not the 256"),
        (lambda out: np.append(0, out), "header"),
        (lambda out: np.c_[np.arange(32), out.reshape(32, 8)], "index column"),
        (lambda out: out.ravel().astype(int), "lost its decimals"),
    ],
)
def test_a_damaged_text_file_is_not_its_layers_fault(model, tmp_path, write, words):
    dump = model.port()
    folder = as_text(tmp_path / "dump", dump)
    np.savetxt(folder / "out.txt", write(dump["out"]), "%g")
    with pytest.raises(FormatError, match=f"out.txt.*{words}"):
        model.check(folder)


@pytest.mark.parametrize("name", ["data", "a/b", "out"])
def test_text_of_one_decimal_neither_passes_nor_fails(model, tmp_path, name):
    dump = model.port()
    folder = as_text(tmp_path / "dump", dump)
    np.savetxt(folder / f"{name.replace('/', '_')}.txt", dump[name].ravel(), "%.1f")
    assert model.check(folder).verdict.name == "INCONCLUSIVE"


def test_text_of_another_size_is_blamed_on_a_cause_that_reproduces_it(small, tmp_path):
    model = small("p Pooling data p pooling_param { kernel_size: 3 stride: 2 }")
    dump = model.inputs | {"p": model.port()["p"][:, :, :3, :3]}
    assert model.check(as_text(tmp_path / "dump", dump))["p"].cause.kind == "floor_pooling"


def test_detections_as_a_table_with_a_header_and_no_image_column(ssd, caffe_blobs, tmp_path):
    folder = save_folder(tmp_path / "dump", ssd.inputs, ".npy", np.save)
    rows = caffe_blobs["detection_out"][0, 0, :, 1:]
    for kept, is_right in ((rows, True), (rows[1:], False)):
        np.savetxt(
            folder / "detection_out.csv", kept, "%.7f", ",", header="0,1,2,3,4,5", comments=""
        )
        assert ssd.check(folder).passed == is_right
    np.savetxt(folder / "detection_out.csv", rows.ravel()[:-1])
    with pytest.raises(FormatError, match="not rows of detections"):
        ssd.check(folder)


def test_raw_float32_and_subfolders(model, tmp_path):
    dump = model.port()
    assert model.check(save_folder(tmp_path / "raw", dump, ".bin", lambda p, a: a.tofile(p)))
    (tmp_path / "nested" / "a").mkdir(parents=True)
    for name, array in dump.items():
        np.save(tmp_path / "nested" / f"{name}.npy", np.asfortranarray(array.astype(">f8")))
    assert model.check(tmp_path / "nested")["a/b/relu"].entry == "a/b.npy"


def test_an_ambiguous_name_is_an_error_that_a_mapping_settles(small, tmp_path):
    model = small("a/b Convolution data a/b", "a_b Convolution a/b a_b")
    dump = model.port()
    assert model.check(dump)
    renamed = {"data": dump["data"], "a_b": dump["a/b"]}
    with pytest.raises(FormatError, match='could be the blob "a/b" or the blob "a_b"'):
        model.check(renamed)
    path = tmp_path / "names.json"
    path.write_text('{"a_b": "a/b"}', encoding="utf-8-sig")
    assert model.check(renamed, name_map=path)
    with pytest.raises(FormatError, match="no such layer or blob"):
        model.check(renamed, name_map={"a_b": "typo"})


def test_two_entries_for_one_name_are_an_error(model):
    dump = model.port()
    dump["a-b"] = dump["a/b"]
    with pytest.raises(FormatError, match="both"):
        model.check(dump)
    assert model.check(dump, name_map={"a-b": None}).unmatched == ["a-b"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"PK\x03\x04abc", "cut short"),
        (b"\x80\x04}.", "pickle"),
    ],
)
def test_what_is_not_a_dump_is_named(model, tmp_path, content, words):
    (tmp_path / "dump.npz").write_bytes(content)
    with pytest.raises(FormatError, match=words):
        model.check(tmp_path / "dump.npz")


def test_pickles_are_never_loaded(model, tmp_path):
    np.savez(tmp_path / "dump.npz", **model.port() | {"out": np.array([{}])})
    with pytest.raises(FormatError, match="pickled"):
        model.check(tmp_path / "dump.npz")


@pytest.mark.parametrize(
    ("shape", "error"), [((10**6, 10**6), LimitError), ((10**9,), FormatError)]
)
def test_a_header_cannot_ask_for_memory(model, tmp_path, shape, error):
    folder = save_folder(tmp_path / "dump", model.port(), ".npy", np.save)
    with (folder / "out.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(error, match=r"out\.npy"):
        model.check(folder)


def test_a_later_version_of_the_recording_is_refused_by_name(model, tmp_path):
    write_recording(fed(model), tmp_path / "one.npz", model.weights)
    arrays = dict(np.load(tmp_path / "one.npz"))
    manifest = json.loads(arrays["__manifest__"].tobytes()) | {"version": 2}
    arrays["__manifest__"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(tmp_path / "two.npz", **arrays)
    with pytest.raises(FormatError, match="version 2"):
        model.check(tmp_path / "two.npz")


def test_names_never_lead_outside_the_folder_and_nothing_is_replaced(small, tmp_path):
    model = small("../up Convolution data ../up")
    write_dump(fed(model), tmp_path / "dump", "npy")
    assert sorted(path.name for path in (tmp_path / "dump").iterdir()) == ["_._up.npy", "data.npy"]
    assert model.check(tmp_path / "dump")
    with pytest.raises(FormatError, match="not an empty folder"):
        write_dump(fed(model), tmp_path / "dump", "npy")
    clashing = small("a/b Convolution data a/b", "a_b Convolution a/b a_b")
    with pytest.raises(FormatError, match="both become"):
        write_dump(fed(clashing), tmp_path / "other", "npy")
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["dump"]


def mutate(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(content), 140) if rng.random() < 0.6 else len(content))
        content[at] = rng.choice([*b"0123456789,(-", rng.integers(256)])
    return bytes(content[: rng.integers(len(content))] if rng.random() < 0.1 else content)


def test_mutated_dumps_give_a_result_or_our_own_error(model, tmp_path, rng, rounds=150):
    write_recording(fed(model), tmp_path / "recording", model.weights)
    write_dump(fed(model), tmp_path / "npz", "npz")
    refused = 0
    for _ in range(rounds):
        with zipfile.ZipFile(tmp_path / rng.choice(["recording", "npz"])) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        victim, stream = rng.choice([*members, ""]), io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, mutate(content, rng) if name == victim else content)
        content = stream.getvalue() if victim else mutate(stream.getvalue()[::-1], rng)[::-1]
        (tmp_path / "mutated.npz").write_bytes(content)
        try:
            str(model.check(tmp_path / "mutated.npz"))
        except CaffeError:
            refused += 1
    assert 0 < refused < rounds


def test_a_changed_value_in_a_recording_fails_its_checksum(model, tmp_path):
    net, path = fed(model), tmp_path / "recording.npz"
    write_recording(net, path)
    assert model.check(path).passed
    content = bytearray(path.read_bytes())
    content[content.index(net.blobs["out"].data.tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match="CRC"):
        model.check(path)


def test_a_recording_costs_each_convolution_one_run_beside_the_real_pass(
    model, tmp_path, monkeypatch
):
    net, path = fed(model), tmp_path / "recording.npz"
    write_recording(net, path)
    kind, runs = type(net.layer_dict["a/b"]), []
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *arguments: runs.append(forward(*arguments)))
    result = model.check(path)
    assert len(runs) == 2
    assert all(row.accumulated.relative_error < 1e-5 for row in result.layers if row.own)
