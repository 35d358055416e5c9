import pytest

from caffe_py.errors import CaffeError

from .golden import CASES, VALUE_TOLERANCE, assert_matches, check_backward, check_case, load_case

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


def keeps_state(layer):
    """Whether `backward` needs more from `forward` than the values of the bottoms and tops."""
    match layer.type:
        case "BatchNorm" | "LRN" | "MVN" | "Normalize" | "LSTM" | "RNN":
            return True  # statistics, denominators and hidden states
        case "Filter" | "ROIAlign" | "ROIPooling":
            return True  # the places that were read
        case "Pooling":
            return layer.pooling_param.pool == layer.pooling_param.MAX
        case "SPP":
            return layer.spp_param.pool == layer.spp_param.MAX
        case "Eltwise":
            return layer.eltwise_param.operation == layer.eltwise_param.MAX
        case "PReLU" | "Scale":
            return layer.top[0] == layer.bottom[0]  # the input that was overwritten
        case "Region":
            return len(layer.bottom) == 2  # a loss
    return layer.type.endswith("Loss")  # residuals, probabilities or matches


@each_case
def test_backward_without_forward_is_right_or_asks_for_one(prototxt):
    net, params, recording = load_case(prototxt)
    for key, array in recording["top"].items():
        blob = net.blobs[key.rpartition("/")[2]]
        blob.reshape(*array.shape)
        blob.data[...] = array
    if any(keeps_state(layer.layer_param) for layer in net.layers):
        with pytest.raises(CaffeError, match="Run forward"):
            net.backward()
    elif recording["input_diff"] or recording["param_diff"]:
        check_backward(net, params, recording)
    else:
        gradients = net.backward()
        assert list(gradients) == net.inputs
        assert not any(gradient.any() for gradient in gradients.values())
