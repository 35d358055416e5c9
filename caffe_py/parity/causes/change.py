"""One layer, computed otherwise."""

from collections.abc import Callable
from typing import NamedTuple

from ...net.node import Node
from ...proto.caffe_pb2 import LayerParameter
from ...runtime.device import Array
from ..judging.group import variant
from ..running import Run, to_blob


class Change(NamedTuple):
    kind: str
    description: str
    run: Run


def setting(node: Node, message: str, **fields: object) -> Run:
    def edit(layer: LayerParameter) -> None:
        param = layer
        for part in message.split("."):
            param = getattr(param, part)
        for field, value in fields.items():
            setattr(param, field, value)

    return variant(node, edit)


def then(first: Run, change: Callable[[Array], Array]) -> Run:
    return lambda bottoms: [to_blob(change(top.host_array())) for top in first(bottoms)]
