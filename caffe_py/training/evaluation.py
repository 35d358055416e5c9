"""Scoring a test net over a number of batches."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from ..device import Array
from ..net import Net
from .average_precision import class_precisions
from .log import logger, output_line


def save_results(net: Net) -> None:
    """Let the layers that ask to write result files, such as DetectionOutput, do so."""
    for node in net.nodes:
        if start_saving := getattr(node.layer, "start_saving", None):
            with node.declaration:
                start_saving()


class Evaluation:
    """Gathers a net's outputs: mAP for evaluated detections, and the mean of anything else."""

    def __init__(self, net: Net, ap_version: str, is_detection: bool = False) -> None:
        """With `is_detection`, any layer's rows of five count as DetectionEvaluate's."""
        self._net, self._ap_version = net, ap_version
        makers = {name: node.type for node in net.nodes for name in node.top_names}
        self.detections: dict[str, list[Array]] = {
            name: []
            for name in net.outputs
            if makers[name] == "DetectionEvaluate"
            or (is_detection and net.blobs[name].shape[3:] == (5,))
        }
        self._sums: dict[str, Array] = {}
        self._ragged: set[str] = set()
        self._losses: list[float] = []

    def run_batch(self) -> None:
        net = self._net
        self._losses.append(net.forward_loss())
        for name in net.outputs:
            values = net.blobs[name].host_array()
            if name in self.detections:
                self.detections[name].append(values.reshape(-1, 5).copy())
            elif self._sums.setdefault(name, np.zeros(values.size)).size == values.size:
                self._sums[name] += values.ravel()
            else:
                self._ragged.add(name)

    @property
    def loss(self) -> float:
        return fmean(self._losses)

    def scores(self, log_classes: bool = False) -> dict[str, Array]:
        """The values of each output that can be summed up."""
        scores = {}
        for name in self._net.outputs:
            if name in self.detections:
                scores[name] = np.array([self._mean_precision(name, log_classes)])
            elif name in self._ragged:
                logger.warning('The output "%s" changes its size, so it has no mean.', name)
            else:
                scores[name] = self._sums[name] / len(self._losses)
        return scores

    def _mean_precision(self, name: str, log_classes: bool) -> float:
        precisions = class_precisions(np.concatenate(self.detections[name]), self._ap_version)
        if log_classes:
            for label, precision in precisions.items():
                logger.info("class%d: %g", label, precision)
        return fmean(precisions.values()) if precisions else 0.0


def output_lines(net: Net, outputs: dict[str, Array]) -> Iterator[str]:
    """A line of the log for each value of each output."""
    for name, values in outputs.items():
        for value in values.ravel().tolist():
            yield output_line(name, value, net.blob_loss_weights[name])


def log_outputs(role: str, net: Net, outputs: dict[str, Array]) -> None:
    for index, line in enumerate(output_lines(net, outputs)):
        logger.info("    %s net output #%d: %s", role, index, line)
