"""Runs a span of layers, each blob ending with the values and gradients that they would leave."""

from collections.abc import Sequence

from ...layer import ChannelMap
from ...plan import ops
from ..node import Node
from .chains import Chain
from .queue import BlobQueue
from .stages import Alone, stage_for


class TrainingPath:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._stages: list[Alone | Chain] = []
        """For each node."""
        for node in nodes:
            form = None if any(node.loss_weights) else node.layer.training_form(node.bottom)
            stage = self._stages[-1] if self._stages else None
            if not isinstance(form, ChannelMap | ops.Activation):
                stage = stage_for(node, form)
            elif not (isinstance(stage, Chain) and stage.extend(node, form)):
                stage = Chain()
                stage.extend(node, form)
            self._stages.append(stage)
        self._nodes = nodes
        self._chains = {stage for stage in self._stages if isinstance(stage, Chain)}

    def forward(self, indices: range) -> float:
        with BlobQueue() as queue:
            return sum([stage.forward(queue) for stage in self._stages_of(indices)], 0.0)

    def backward(self, indices: range) -> None:
        with BlobQueue() as queue:
            for stage in self._stages_of(indices):
                stage.backward(queue)

    def _stages_of(self, indices: range) -> list[Alone | Chain]:
        """A chain of which these layers are only a part is undone."""
        nodes = {self._nodes[index] for index in indices}
        stages: dict[Alone | Chain, None] = {}
        for index in indices:
            stage = self._stages[index]
            if isinstance(stage, Chain) and not nodes.issuperset(stage.nodes):
                stage.undo()
                stage = Alone(self._nodes[index])
            stages[stage] = None
        return list(stages)

    def undo(self) -> None:
        for chain in self._chains:
            chain.undo()

    def forget(self) -> None:
        for chain in self._chains:
            chain.forget()
