"""A slice of the trial that the package's docstring describes, on our own models."""

import numpy as np
import pytest

from caffe_py import demo

from . import corpus, grades, subjects, verdicts
from .ports import PRECISIONS, Outline


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    for subject in subjects.own(folder):
        corpus.make(folder, subject, seed=0, ports=15)
    return folder


def test_the_verdicts_meet_the_targets(folder):
    sound = [case for case in corpus.read(folder) if case.grade == "sound"]
    worse = [case for case in corpus.read(folder) if case.grade == "worse"]
    cases = sound + worse[::3]  # a failure is slow, as its cause is sought
    judged = [(case, verdicts.judge(case, folder)[0]) for case in cases]
    assert not verdicts.missed_targets(judged), verdicts.table(judged)


def sound_dumps(folder, precision):
    cases = [case for case in corpus.read(folder) if case.grade == "sound"]
    return [c.dump(folder) for c in cases if (c.precision, c.form) == (precision, "full")]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_has_sound_ports_and_plainly_worse_ones(folder, precision):
    found = {case.grade for case in corpus.read(folder) if case.precision == precision}
    assert found >= {"sound", "worse"}


@pytest.mark.parametrize(("precision", "bits"), [("float16", 11), ("bfloat16", 8)])
def test_short_floats_are_really_rounded(folder, precision, bits):
    for dump in sound_dumps(folder, precision):
        mantissas, _ = np.frexp(dump.get("sum4", dump.get("sum2")))
        assert not np.any(mantissas * 2**bits % 1)
        assert np.any(mantissas * 2 ** (bits - 1) % 1)


@pytest.mark.parametrize("precision", ["int8-tensor", "int8-channel"])
def test_int8_has_256_values_at_most(folder, precision):
    for dump in sound_dumps(folder, precision):
        assert 16 < len(np.unique(dump.get("sum4", dump.get("sum2")))) <= 256


def test_priors_stay_in_float32(folder):
    with np.load(demo.REFERENCE) as recorded:
        priors = recorded["mbox_priorbox"]
    for precision in PRECISIONS:
        dump = next(dump for dump in sound_dumps(folder, precision) if "mbox_priorbox" in dump)
        np.testing.assert_allclose(dump["mbox_priorbox"], priors, atol=1e-6)


@pytest.mark.parametrize(
    ("row", "distance"),
    [
        ([0, 1, 0.8, 0.25, 0.25, 0.75, 0.75], 0),
        ([0, 1, 0.6, 0.25, 0.25, 0.75, 0.75], 0.25),
        ([0, 1, 0.8, 0.3, 0.25, 0.8, 0.75], 0.2),
        ([0, 2, 0.8, 0.25, 0.25, 0.75, 0.75], 2),
        ([0, -1, -1, -1, -1, -1, -1], 1),
    ],
)
def test_the_distance_between_boxes(row, distance):
    truth = {"boxes": np.array([0, 1, 0.8, 0.25, 0.25, 0.75, 0.75])}
    found = grades.distances({"boxes": np.array(row)}, truth, Outline([], [], [], ["boxes"]))
    assert found["boxes"] == pytest.approx(distance)
