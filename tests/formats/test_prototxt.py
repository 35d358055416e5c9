import math

import pytest

from caffe_py import limits
from caffe_py.errors import FormatError, LimitError, UnsupportedError
from caffe_py.formats import forks, prototxt
from caffe_py.proto.caffe_pb2 import LayerParameter, NetParameter, SolverParameter

NET = """name: "net"
# a comment with { and "
layer {
  name: "data"
  type: "Input"
  top: "data"
}
layer {
  name: "conv"
  type: "Convolution"
  convolution_param { num_output: 4 }
}
"""
EXPECTED = NetParameter(
    name="net",
    layer=[
        LayerParameter(name="data", type="Input", top=["data"]),
        LayerParameter(name="conv", type="Convolution", convolution_param={"num_output": 4}),
    ],
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "模型 é.prototxt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        NET.encode(),
        NET.encode("utf-8-sig"),
        NET.replace("\n", "\r\n").encode(),
        NET.replace("\n", "\r").encode(),
        NET.replace("a comment", "卷积层 乗").encode("gbk"),
        NET.replace("a comment", "café \x85 \xa0").encode("latin-1"),
        NET.replace("a comment", "one \u2028 line \f").encode(),
    ],
    ids=["plain", "bom", "crlf", "cr", "gbk", "latin-1", "separators"],
)
def test_ways_of_saving_give_the_same_net_and_lines(saved, content):
    path = saved(content)
    assert prototxt.read_net(path) == prototxt.NetFile(EXPECTED, str(path), [3, 8])


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("loss_weight: 0.5f loss_weight: 2F loss_weight: .25", {"loss_weight": [0.5, 2, 0.25]}),
        ("loss_weight: [1, 2e0, 3.]", {"loss_weight": [1, 2, 3]}),
        ("loss_weight: []", {}),
        ("loss_weight: - 1 loss_weight: - # why\n 2", {"loss_weight": [-1, -2]}),
        ("loss_weight: [inf, -Infinity]", {"loss_weight": [math.inf, -math.inf]}),
        ("propagate_down: [True, t, 1, False, f, 0]", {"propagate_down": [1, 1, 1, 0, 0, 0]}),
        ("name: 'a' \"b\"", {"name": "ab"}),
        (r'name: "\x41\101\?\\?\"\n"', {"name": 'AA?\\?"\n'}),
        (r'name: "\345\261\202层\u5c42\U00005c42"', {"name": "层层层层"}),
        ('name: "# - 1 { engine: X"', {"name": "# - 1 { engine: X"}),
        ('name: "a", type: "b";', {"name": "a", "type": "b"}),
        ("phase: 1", {"phase": "TEST"}),
        ("tile_param: < axis: 0x10 tiles: 010 >", {"tile_param": {"axis": 16, "tiles": 8}}),
        ("param [{lr_mult: 1}, {lr_mult: 2}]", {"param": [{"lr_mult": 1}, {"lr_mult": 2}]}),
        ("relu_param { engine: CUDNN }", {"relu_param": {"engine": "CUDNN"}}),
        ("relu_param { engine: MKL2017, relu6: true }", {"relu_param": {"relu6": True}}),
        ("batch_norm_param { engine: CAFFE }", {"batch_norm_param": {}}),
        ('name: "a" engine: "MKLDNN:CPU"', {"name": "a"}),
    ],
)
def test_syntax_of_the_cpp_parser_and_engines_of_forks(text, fields):
    assert prototxt.parse_message(text, LayerParameter) == LayerParameter(**fields)


def test_lines_of_layers_in_any_layout():
    text = 'input: "x" input_shape { dim: 1 }\nlayer {} layer <>\nlayer: [{},\n{}]\nlayer\n{}'
    assert prototxt.parse_net(text).lines == [None, 2, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output", "num_ouput", r'line 11, layer "conv" \(Convolution\).*mean "num_output"'),
        ('  name: "conv"', 'botom: "x" name: "conv"', r'line 9, layer "conv" \(Conv.*"bottom"'),
        ("convolution_param { num_output: 4 }", "kernel_size: 3", "inside convolution_param"),
        ("num_output: 4", "num_output: $CLASSES", r"line 11.*'\$CLASSES'.*template"),
        ("num_output: 4", "num_output: {{ n }}", "line 11.*template"),
        ("num_output: 4", "num_output: cls6x", "line 11.*'cls6x'.*template"),
        ("num_output: 4", "num_output: %d", "line 11.*template"),
        ("num_output: 4", "num_output: <N>", "line 11.*template"),
        ("num_output: 4", "num_output: 4.5", "line 11.*integer: 4.5"),
        ("num_output: 4", "num_output: -4", "line 11.*out of range"),
        ("num_output: 4", "num_output: 4 num_output: 5", '"num_output" is given twice'),
        ('type: "Input"', "type: Input", "line 5.*string in quotes"),
        ('type: "Input"', "type: “Input”", "line 5.*“Input”"),
        ('type: "Input"', 'type: "Input', "line 5.*missing ending quote"),
        ('top: "data"', "phase: TSET", 'line 6.*Did you mean "TEST"'),
        ('top: "data"', r'top: "C:\data"', "line 6.*double each backslash"),
        ('top: "data"', "clip_param { min: 0 }", "required.*max"),
        ('"data"\n}', '"data"\n', "line 8.*closing brace is missing"),
        ('"data"\n}', '"data"\n}}', "line 7.*no opening one"),
        ('  top: "data"', '} top: "data"', "line 6.*brace too many"),
        ("4 }\n}", "4 }\n", "opened on line 8 is never closed"),
        ("4 }\n}", '4 }\n}\n{"mode": "full"}', "line 13.*after the last layer.*mode"),
        ("4 }\n}", "4 }\n}\nThat's all", "line 13.*after the last layer"),
        ("layer {", "layers {", 'line 5.*quoted type goes in a "layer" block'),
    ],
)
def test_a_fault_is_named_with_its_place(saved, old, new, message):
    path = saved(NET.replace(old, new))
    with pytest.raises(FormatError, match=message) as caught:
        prototxt.read_net(path)
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\n<!DOCTYPE html>\n<html lang='en'>", "an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"# tiny\n[net]\nbatch=1\n", "Darknet cfg"),
        (b"PK\x03\x04\0\0", "zip archive"),
        (EXPECTED.SerializeToString(), "arguments swapped"),
        (EXPECTED.SerializeToString() + bytes(9), "arguments swapped"),
        (NET.encode("utf-16"), "UTF-16"),
        (NET.replace('"conv"', '"卷积"').encode("gbk"), "line 9.*not UTF-8"),
        (b'net: "train.prototxt"\nbase_lr: 0.1', "like a solver definition, not a net"),
        (b'item { name: "cat" }', "like a label map, not a net"),
        (b"", "no layers"),
        (b"# nothing\n", "no layers"),
    ],
)
def test_a_file_of_another_kind_is_named(saved, content, message):
    with pytest.raises(FormatError, match=message):
        prototxt.read_net(saved(content))


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(FormatError, match="Cannot read"):
            prototxt.read_net(path)


def test_what_comes_from_another_fork_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r'line 11, layer "conv".*"pad_l".*Synopsys'):
        prototxt.parse_net(NET.replace("num_output", "pad_l"))
    with pytest.raises(UnsupportedError, match=r"\(CtcLoss\).*crnn"):
        prototxt.parse_net('layer { name: "a" type: "CtcLoss" ctc_loss_param {} }')
    with pytest.raises(UnsupportedError, match=r"twice.*MobileNet-YOLO"):
        prototxt.parse_net("layer { transform_param { resize_param {} resize_param {} } }")
    assert forks.origin_of_type("ResizeBilinear") == "Synopsys Caffe"
    assert forks.origin_of_type("Convolution") is None


def test_nesting_is_limited():
    with pytest.raises(LimitError, match=f"more than {limits.NESTING_DEPTH} deep"):
        prototxt.parse_net("layer { " * 100_000)


def test_a_huge_faulty_line_gives_a_short_message():
    with pytest.raises(FormatError) as caught:
        prototxt.parse_net("layer { unknown: [" + "1, " * 100_000 + "1] }")
    assert len(str(caught.value)) < 300


def test_solvers_of_both_forks(saved):
    text = 'eval_type: "detection" ap_version: "11point" layer_wise_reduce: false weights: "w"'
    solver = prototxt.read_solver(saved(text + " solver_type: RMSPROP"))
    assert solver == SolverParameter(
        eval_type="detection",
        ap_version="11point",
        layer_wise_reduce=False,
        weights=["w"],
        type="RMSProp",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [(NET, "like a net definition"), ("", "empty"), ("\nbase_rl: 1", 'line 2.*mean "base_lr"')],
)
def test_faulty_solvers(saved, text, message):
    with pytest.raises(FormatError, match=message):
        prototxt.read_solver(saved(text))


def test_what_is_written_reads_back(tmp_path):
    net = NetParameter(layer=[LayerParameter(name='层 "\\ # \r\n é', loss_weight=[0.1, 1e-30])])
    prototxt.write_message(tmp_path / "net", net)
    assert prototxt.read_net(tmp_path / "net").param == net
