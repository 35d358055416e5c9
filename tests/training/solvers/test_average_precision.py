from fractions import Fraction

import numpy as np
import pytest

from caffe_py.training.average_precision import average_precision, class_precisions


def by_definition(scores, verdicts, objects):
    ranked = [
        verdict for _, verdict in sorted(zip(scores, verdicts, strict=True), key=lambda p: -p[0])
    ]
    curve = [(sum(ranked[:n]), Fraction(sum(ranked[:n]), n)) for n in range(1, len(ranked) + 1)]

    def best(least_found):
        return max((precision for found, precision in curve if found >= least_found), default=0)

    return {
        "Integral": sum(p for (_, p), hit in zip(curve, ranked, strict=True) if hit) / objects,
        "MaxIntegral": sum(best(found) for found in range(1, objects + 1)) / objects,
        "11point": sum(best(Fraction(level * objects, 10)) for level in range(11)) / 11,
    }


@pytest.mark.parametrize("seed", range(20))
def test_versions_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 12, 2 * seed) / 12  # with ties, and none at all for seed 0
    verdicts = rng.random(len(scores)) < 0.5
    for version, expected in by_definition(scores, verdicts.tolist(), 41).items():
        assert average_precision(scores, verdicts, 41, version) == pytest.approx(float(expected))


@pytest.mark.parametrize(("found", "levels"), [(6, 7), (7, 7), (8, 9), (9, 9), (10, 11)])
def test_eleven_points_round_recall_as_caffe_does(found, levels):
    hits = np.ones(found, bool)
    assert average_precision(np.ones(found), hits, 10, "11point") == pytest.approx(levels / 11)


def test_rows_of_several_batches():
    rows = [
        [-1, 1, 1, -1, -1], [-1, 2, 3, -1, -1], [-1, 3, 0, -1, -1],
        [0, 1, 0.9, 0, 1], [0, 1, 0.95, 0, 0], [0, 3, 0.5, 0, 1],
        [-1, 1, 1, -1, -1],
        [0, 1, 0.8, 1, 0],
    ]  # fmt: skip
    assert class_precisions(np.array(rows, np.float32), "Integral") == {1: 0.25, 2: 0, 3: 0}
