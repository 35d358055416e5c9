import pytest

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
