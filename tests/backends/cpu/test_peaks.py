import numpy as np
import pytest

from caffe_py.backends.cpu.peaks import channel_peaks

EDITS = {  # the weights to clear, and whether forward and backward may still use Winograd
    "none": ((slice(0, 0),), True, True),
    "a dead filter": ((3,), True, True),
    "an unread channel": ((slice(None), 4), True, True),
    "a filter of one channel": ((3, slice(1, None)), False, True),
    "a channel that one filter reads": ((slice(1, None), 4), True, False),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("transposed", [False, True])
def test_peaks_either_way(rng, edit, transposed):
    weights, (place, *are_allowed) = rng.standard_normal((20, 13, 3, 3), np.float32), EDITS[edit]
    weights[place] = 0
    peaks = channel_peaks(weights, np.ones(20, np.float32), transposed)
    if are_allowed[transposed]:
        np.testing.assert_array_equal(peaks, abs(weights).max((int(transposed), 2, 3)))
    else:
        assert peaks is None
    weights[0, 0, 1, 1] = np.nan
    assert channel_peaks(weights, np.ones(20, np.float32), transposed) is None
