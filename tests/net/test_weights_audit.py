"""A Net, `inspect` and `parity` agree on how a file fits."""

import pytest

from caffe_py.errors import WeightsError
from caffe_py.inspection import audit_weights
from caffe_py.parity.audit import load_audited

INPUT = 'input: "x" input_shape { dim: 1 dim: 2 dim: 1 dim: 1 }'


def layer(name, kind, settings=""):
    return f'layer {{ name: "{name}" type: "{kind}" bottom: "x" top: "x" {settings} }}'


SHARED = 'param { name: "slopes" }'
FIRST = INPUT + layer("first", "PReLU", SHARED)
BIASED = INPUT + layer("first", "Scale", "scale_param { bias_term: true }")
NORMALISED = layer("bn", "BatchNorm") + layer("gain", "Scale")
CONSTANT = 'scale_param { filler { type: "constant" value: 3 } }'


@pytest.fixture
def saved(make_net, tmp_path):
    def save(text):
        make_net(text).save(path := tmp_path / "w.caffemodel")
        return path

    return save


@pytest.mark.parametrize(
    ("last", "is_missing", "fails_parity"),
    [
        (layer("last", "Scale", 'scale_param { filler { type: "gaussian" } }'), True, True),
        (layer("last", "Scale", CONSTANT), False, True),
        (layer("last", "Scale", CONSTANT + " param { lr_mult: 0 }"), False, False),
        (layer("last", "Scale", "blobs { shape { dim: 2 } data: [1, 2] }"), False, False),
        (layer("last", "PReLU", SHARED), False, False),
    ],
    ids=["random", "constant", "fixed", "inline", "shared"],
)
def test_what_is_unfilled(make_net, saved, last, is_missing, fails_parity):
    weights, net = saved(FIRST), make_net(FIRST + last)
    assert audit_weights(net, weights)[-1].status == ("missing" if is_missing else "ok")
    assert [finding.kind for finding in load_audited(net, weights)] == ["unfilled"] * fails_parity
    assert [node.name for node in net.audit.unfilled()] == ["last"] * is_missing


def test_merged_weights_are_named(make_net, saved):
    weights, net = saved(FIRST), make_net(FIRST + NORMALISED)
    assert "weights are BatchNorm-merged" in audit_weights(net, weights)[1].detail
    net.copy_from(weights)
    with pytest.raises(WeightsError, match=r'layer "bn".* weights are BatchNorm-merged'):
        net.forward()


def test_a_merged_prototxt_is_named(make_net, saved):
    weights, net = saved(INPUT + layer("first", "Scale") + NORMALISED), make_net(BIASED)
    first, unused, _ = audit_weights(net, weights)
    assert first.status == "mismatched" and "prototxt is BatchNorm-merged" in unused.detail
    with pytest.raises(WeightsError, match=r'prototxt is BatchNorm-merged.*"bn", "gain"'):
        net.copy_from(weights)


def test_another_models_weights_are_not_called_merged(make_net, saved):
    weights, net = saved(INPUT + NORMALISED), make_net(FIRST)
    assert not any("merged" in fit.detail for fit in audit_weights(net, weights))
    assert [finding.kind for finding in load_audited(net, weights)] == ["unfilled", "unused"]
