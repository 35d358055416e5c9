"""Asks the parity check about each dump, and counts its verdicts."""

from collections import Counter

from caffe_py.errors import CaffeError
from caffe_py.parity import check_parity

from .ports import PRECISIONS

FORMS = ("full", "heads", "detections")
MOST_INCONCLUSIVE = 0.1
_COLUMNS = {
    "sound": ("PASS", "INCONCLUSIVE", "FAIL"),
    "worse": ("FAIL", "INCONCLUSIVE", "PASS"),
    "subtle": ("FAIL", "INCONCLUSIVE", "PASS"),
    "ruined": ("FAIL", "INCONCLUSIVE", "PASS"),
}


def judge(case, folder):
    """The verdict, and the check's words. A dump that it refuses has failed."""
    try:
        result = check_parity(case.deploy, case.weights, case.dump(folder), preset=case.preset)
    except CaffeError as error:
        return "FAIL", f"Refused: {error}"
    return str(result.verdict), str(result)


def is_misjudged(case, verdict):
    return (case.grade, verdict) in (("sound", "FAIL"), ("worse", "PASS"))


def missed_targets(judged):
    """`judged` holds pairs of a case and its verdict."""
    missed = [f"{verdict} for {case}" for case, verdict in judged if is_misjudged(case, verdict)]
    sound = [verdict for case, verdict in judged if case.grade == "sound"]
    unsettled = sound.count("INCONCLUSIVE")
    if sound and unsettled >= MOST_INCONCLUSIVE * len(sound):
        missed.append(f"{unsettled} of {len(sound)} sound dumps are inconclusive")
    return missed


def table(judged):
    counts = Counter()
    for case, verdict in judged:
        for row in (f"{case.precision} {case.form}", "all"):
            counts[row, case.grade, verdict] += 1
    rows = [f"{precision} {form}" for precision in PRECISIONS for form in FORMS]
    lines = [
        f"{len({case.port for case, _ in judged})} ports, {len(judged)} dumps",
        " " * 23 + "".join(f"{grade:>18}" for grade in _COLUMNS),
        " " * 23 + "".join(_cell(v[:4].lower() for v in each) for each in _COLUMNS.values()),
    ]
    for row in (*rows, "all"):
        cells = (_cell(counts[row, grade, v] for v in each) for grade, each in _COLUMNS.items())
        lines.append(f"{row:23}" + "".join(cells))
    return "\n".join(lines)


def _cell(values):
    return "   " + "".join(f"{value:>5}" for value in values)
