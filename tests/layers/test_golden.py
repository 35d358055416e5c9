import pytest

from caffe_py.errors import CaffeError

from .golden import CASES, VALUE_TOLERANCE, assert_matches, check_case, load_case

each_case = pytest.mark.parametrize("prototxt", CASES, ids=lambda path: path.stem)


def test_no_recording_is_missing():
    assert len(CASES) == 352


@each_case
def test_layer_by_layer(prototxt):
    check_case(prototxt)


@each_case
def test_whole_forward_pass(prototxt):
    """In the TEST phase this runs what each layer's `describe` says."""
    net, _, recording = load_case(prototxt)
    writers = {name: node for node in net.nodes for name in node.top_names}
    for name, values in net.forward().items():
        if writers[name].type != "Input":
            key = f"{writers[name].name}/{name}"
            assert_matches(values, recording["top"][key], VALUE_TOLERANCE, key)


@each_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # LRN divides by zero, as in Caffe
def test_backward_without_forward_works_or_asks_for_one(prototxt):
    net, *_ = load_case(prototxt)
    try:
        gradients = net.backward()
    except CaffeError as error:
        assert "Run forward" in str(error)
    else:
        assert list(gradients) == net.inputs
