import pytest

from caffe_py.errors import WeightsError
from caffe_py.parity import check_parity

UNBIASED = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 bias_term: false }"
NORMALISED = ("bn BatchNorm c c", "scale Scale c c")


def findings(model, weights):
    result = check_parity(model.deploy, weights, model.port(), tolerance=1e9)
    return result.passed, {finding.kind: finding.message for finding in result.findings}


def test_an_unfilled_layer_fails_with_the_nearest_unused_name(small):
    other = small("conv_1 Convolution data c")
    passed, found = findings(small("conv1 Convolution data c"), other.weights)
    assert not passed and '"conv1"' in found["unfilled"] and '"conv_1"' in found["unfilled"]


def test_a_learnable_layer_with_a_constant_filler_still_needs_weights(small):
    layer = "Normalize c n norm_param { scale_filler { value: 20 } }"
    other = small("c Convolution data c", f"norm_a {layer}")
    passed, found = findings(small("c Convolution data c", f"norm {layer}"), other.weights)
    assert not passed and '"norm_a"' in found["unfilled"]


def test_batch_norm_merging_is_named_either_way(small):
    merged, unmerged = small("c Convolution data c"), small("c Convolution data c", *NORMALISED)
    assert findings(unmerged, merged.weights)[1].keys() == {"merged_weights"}
    passed, found = findings(merged, unmerged.weights)
    assert not passed and found.keys() == {"merged_prototxt"}
    with pytest.raises(WeightsError, match="weights are BatchNorm-merged"):
        findings(small(f"c Convolution data c {UNBIASED}", *NORMALISED), merged.weights)


def test_duplicate_names_are_named(small):
    model = small("conv Convolution data a", "conv Convolution a b")
    assert "into the first" in findings(model, model.weights)[1]["duplicate"]
