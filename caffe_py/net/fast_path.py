from collections.abc import Sequence

from ..blob import Blob
from .node import Node


class FastPath:
    def __init__(self, nodes: list[Node], outputs: list[Blob]) -> None:
        self._nodes = nodes

    def run(self, keep: Sequence[Blob]) -> float:
        return sum((node.forward() for node in self._nodes), 0.0)

    def discard(self) -> None: ...
    def settle(self) -> None: ...
    def reset(self) -> None: ...
    def before_reshape(self) -> None: ...
