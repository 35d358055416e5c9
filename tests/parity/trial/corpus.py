"""Makes ports and grades their dumps. A folder keeps them, so that judging again is cheap."""

import copy
import json
import zlib
from dataclasses import asdict, dataclass

import numpy as np

import caffe_py
from caffe_py.errors import CaffeError
from caffe_py.formats.prototxt import read_net

from . import faults, grades
from .ports import PRECISIONS, Recipe, outline, run_port

PORTS_IN_A_ROUND = 3
_CALIBRATION_IMAGES = 24


@dataclass(frozen=True)
class Case:
    """One dump of one port."""

    port: str
    """The port's arrays are in the folder as this name with .npz."""
    deploy: str
    weights: str
    precision: str
    form: str
    names: list
    fault: str
    grade: str
    evidence: str
    """The measure that the grade rests on."""

    def __str__(self):
        return f"{self.port} {self.precision} {self.form} {self.grade}: {self.fault}"

    @property
    def preset(self):
        return _preset(self.precision)

    def dump(self, folder):
        with np.load(folder / f"{self.port}.npz") as arrays:
            return {name: arrays[name] for name in self.names}


def make(folder, subject, seed, ports):
    """Add at least so many ports of the subject to the folder. The precisions take turns."""
    with (folder / f"{subject.name}.jsonl").open("w", buffering=1) as index:
        for number in range(-(-ports // PORTS_IN_A_ROUND)):
            for case in _Round(folder, subject, seed, number).cases():
                print(json.dumps(asdict(case)), file=index)


def read(folder):
    lines = (
        line for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().split("\n")
    )
    return [Case(**json.loads(line)) for line in lines if line]


def _preset(precision):
    return precision.partition("-")[0]


class _Round:
    """One image and one recipe, ported without a fault and with several."""

    def __init__(self, folder, subject, seed, number):
        self.folder, self.subject, self.name = folder, subject, f"{subject.name}-{number}"
        self.rng = rng = np.random.default_rng([seed, zlib.crc32(subject.name.encode()), number])
        self.image = subject.image(rng)
        self.recipe = Recipe(
            PRECISIONS[number % len(PRECISIONS)],
            tuple(subject.image(rng) for _ in range(_CALIBRATION_IMAGES)),
            is_symmetric=rng.random() < 0.5,
            softmax_on_host=rng.random() < 0.5,
        )
        net = caffe_py.Net(subject.deploy, caffe_py.TEST, weights=subject.weights)
        self.inputs, self.parts = net.inputs, outline(net)
        self.heads = self.parts.logits if self.recipe.softmax_on_host else self.parts.ends
        weights = {node.name: [b.data.copy() for b in node.layer.blobs] for node in net.nodes}
        self.draft = faults.Draft(read_net(subject.deploy).param, weights, self.heads)

    def cases(self):
        truth = self._run(self.draft, Recipe())
        sound = self._run(self.draft, self.recipe)
        yardstick = grades.distances(sound, truth, self.parts)
        furthest = max(yardstick[name] for name in self.heads)
        grade = "sound" if furthest <= grades.USABLE else "ruined"
        for form, names in self._saved(0, sound).items():
            yield self._case(0, form, names, "no fault", grade, f"heads off by {furthest:.2g}")
        for number in range(1, PORTS_IN_A_ROUND):
            fault, dump = self._faulty(sound)
            found = grades.distances(dump, truth, self.parts)
            is_in_decoding = all(np.array_equal(dump[n], sound[n]) for n in self.parts.ends)
            preset = _preset(self.recipe.precision)
            times = grades.excesses(found, yardstick, self.parts, preset, is_in_decoding)
            for form, names in self._saved(number, dump).items():
                worst = max((name for name in names if name in times), key=times.get)
                grade = "worse" if times[worst] > grades.PLAINLY else "subtle"
                evidence = f"{worst} off by {found[worst]:.2g}, {yardstick[worst]:.2g} if sound"
                yield self._case(number, form, names, fault, grade, evidence)

    def _run(self, draft, recipe):
        return run_port(draft, self.parts, recipe, self.image)

    def _faulty(self, sound):
        """Draws again if the fault changes nothing, or leaves a net that cannot be built."""
        while True:
            draft = copy.deepcopy(self.draft)
            fault = faults.plant(draft, self.rng)
            try:
                dump = self._run(draft, self.recipe)
            except CaffeError:
                continue
            if not all(np.array_equal(dump.get(name), sound[name]) for name in sound):
                return fault, dump

    def _saved(self, number, dump):
        """Returns the names in each form of dump."""
        np.savez(self.folder / f"{self.name}-{number}.npz", **dump)
        forms = {"full": list(dump), "heads": [*self.inputs, *self.heads]}
        if self.parts.detections:
            forms["detections"] = [*self.inputs, *self.parts.detections]
        return forms

    def _case(self, number, *description):
        files = str(self.subject.deploy), str(self.subject.weights)
        return Case(f"{self.name}-{number}", *files, self.recipe.precision, *description)
