import pytest
from google.protobuf import text_format

from caffe_py.errors import ModelError
from caffe_py.formats.legacy_types import type_from_v1
from caffe_py.formats.prototxt import parse_net, read_net
from caffe_py.formats.upgrade import upgrade_net, upgrade_solver
from caffe_py.proto.caffe_pb2 import NetParameter, SolverParameter, V1LayerParameter
from caffe_tools.cli import main

V0 = """layers { top: "x" layer { name: "d" type: "images" source: "s" batchsize: 2 cropsize: 5
                                  meanfile: "m" shuffle_images: true } }
layers { bottom: "x" top: "padded" layer { name: "p" type: "padding" pad: 2 } }
layers { bottom: "padded" top: "y" layer { name: "c" type: "conv" num_output: 3 kernelsize: 5
         biasterm: false weight_filler { std: 2 } blobs_lr: 1 blobs_lr: 2 weight_decay: 0 } }
layers { bottom: "y" top: "z" layer { name: "m" type: "pool" pool: AVE kernelsize: 2 stride: 2 } }
"""
V0_UPGRADED = """
layer { name: "d" type: "ImageData" top: "x" transform_param { crop_size: 5 mean_file: "m" }
        image_data_param { source: "s" batch_size: 2 shuffle: true } }
layer { name: "c" type: "Convolution" bottom: "x" top: "y"
        param { lr_mult: 1 decay_mult: 0 } param { lr_mult: 2 }
        convolution_param { num_output: 3 kernel_size: 5 pad: 2 bias_term: false
                            weight_filler { std: 2 } } }
layer { name: "m" type: "Pooling" bottom: "y" top: "z"
        pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
"""
V1 = """name: "n" force_backward: true
layers { name: "d" type: DATA top: "x" data_param { source: "s" scale: 0.5 mirror: true } }
layers { name: "f" type: INNER_PRODUCT param: "w" blob_share_mode: PERMISSIVE blobs_lr: [1, 2]
         inner_product_param { num_output: 2 } }
layers { name: "l" type: SOFTMAX_LOSS loss_weight: 3 include { phase: TRAIN } blobs { data: 1 } }
"""
V1_UPGRADED = """name: "n" force_backward: true
layer { name: "d" type: "Data" top: "x" data_param { source: "s" }
        transform_param { scale: 0.5 mirror: true } }
layer { name: "f" type: "InnerProduct" inner_product_param { num_output: 2 }
        param { name: "w" share_mode: PERMISSIVE lr_mult: 1 } param { lr_mult: 2 } }
layer { name: "l" type: "SoftmaxWithLoss" loss_weight: 3 include { phase: TRAIN }
        blobs { data: 1 } }
"""
FROZEN = "lr_mult: 0 decay_mult: 0"


def raw(text):
    return text_format.Parse(text, NetParameter())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (V0, V0_UPGRADED),
        (V1, V1_UPGRADED),
        (
            'input: ["a", "b"] input_dim: [1, 2, 3, 4, 5, 6, 7, 8] layer { name: "l" }',
            """layer { name: "input" type: "Input" top: ["a", "b"]
                       input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
               layer { name: "l" }""",
        ),
        (
            'input: "a" input_shape { dim: 7 }',
            'layer { name: "input" type: "Input" top: "a" input_param { shape { dim: 7 } } }',
        ),
        ('input: "a" layer { top: "a" }', 'layer { top: "a" }'),
        (
            'layer { type: "BatchNorm" param { name: "m" } param { lr_mult: 1 } param {} }',
            f"""layer {{ type: "BatchNorm" param {{ name: "m" {FROZEN} }}
                         param {{ {FROZEN} }} param {{ {FROZEN} }} }}""",
        ),
    ],
    ids=["v0", "v1", "input_dim", "input_shape", "redundant input", "batch norm"],
)
def test_upgrade_is_right_and_idempotent_and_copies(old, new):
    param = raw(old)
    upgraded = upgrade_net(param)
    assert upgraded == raw(new)
    assert upgrade_net(upgraded) == upgraded
    assert param == raw(old)


def test_lines_skip_the_padding_layer():
    assert parse_net(V0).lines == [1, 4, 6]


def test_every_v1_type_has_a_name_of_its_own():
    numbers = [number for number in V1LayerParameter.LayerType.values() if number]
    assert len({type_from_v1(number) for number in numbers} - {""}) == len(numbers) == 39


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer {} layers {}", 'both "layer" and old-style "layers"'),
        ('input: "a" input_dim: [1, 2, 3]', '1 "input" and 3 "input_dim"'),
        ('input: "a" input_dim: [1, 2, 3, 4, 5]', "use input_shape"),
        ('input: ["a", "b"] input_shape {}', '2 "input" and 1 "input_shape"'),
        ('input: "a" layer { bottom: "a" top: "a" }', 'input "a" has no shape'),
        (V0.replace('"pool"', '"puddle"'), 'line 6, layer "m": "puddle" is not a type'),
        (V0.replace("pool: AVE", "num_output: 1"), 'line 6.*no setting "num_output"'),
        (V0.replace('bottom: "y"', 'bottom: ["padded", "y"]'), "follow a padding layer"),
    ],
)
def test_what_cannot_be_upgraded_is_refused(text, message):
    with pytest.raises(ModelError, match=message):
        parse_net(text)


def test_solver_types():
    names = {"SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"}
    for name in names:
        old = SolverParameter(solver_type=name.upper())
        assert upgrade_solver(old) == SolverParameter(type=name)
    with pytest.raises(ModelError, match="Keep one"):
        upgrade_solver(SolverParameter(solver_type="ADAM", type="Adam"))


def test_the_command(tmp_path, capsys):
    old, new = tmp_path / "old.prototxt", tmp_path / "new.prototxt"
    old.write_text(V1)
    assert main(["upgrade_net_proto_text", str(old), str(new)]) == 0
    assert raw(new.read_text()) == raw(V1_UPGRADED) == read_net(new).param
    assert main(["upgrade_net_proto_text", str(old), str(old)]) == 2
    assert "Name another output" in capsys.readouterr().err
    assert old.read_text() == V1
