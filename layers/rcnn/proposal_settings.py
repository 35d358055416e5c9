"""A proposal layer's settings, from any of the three ways in which files give them."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caffe_py.errors import ModelError, UnsupportedError, did_you_mean
from caffe_py.proto.caffe_pb2 import TRAIN, LayerParameter, ProposalParameter
from caffe_py.runtime.device import Array

_SYNOPSYS_NAMES = {
    "anchor_base_size": "base_size",
    "max_rois": "post_nms_topn",
    "rpn_min_size": "min_size",
    "rpn_nms_thresh": "nms_thresh",
}
_SYNOPSYS_COUNTS: dict[str, tuple[str, dict[int, tuple[float, ...]]]] = {
    "anchor_scale": ("scales", {1: (32,), 3: (8, 16, 32)}),
    "anchor_ratio": ("ratios", {1: (1,), 3: (0.5, 1, 2)}),
}
_PARAM_STR_KEYS = ("feat_stride", "base_size", "scales", "ratios")
_ENTRY = re.compile(
    r"""[\s,]* ['"]?(\w+)['"]? \s*:\s* (?:!!python/tuple\s*)?
    (?: [\[(] ([^\])]*) [\])] | ((?:-\s+\S+\s*)+) | ([^\s,]+) )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Settings:
    """The defaults are py-faster-rcnn's at test time. A cut of 0 or less keeps everything."""

    feat_stride: float = 16
    base_size: float = 16
    scales: tuple[float, ...] = (8, 16, 32)
    ratios: tuple[float, ...] = (0.5, 1, 2)
    min_size: float = 16
    pre_nms_topn: int = 6000
    post_nms_topn: int = 300
    nms_thresh: float = 0.7
    rounds_half_up: bool = False
    """As the C++ layers do to an anchor's sides. NumPy rounds halves to even."""
    is_synopsys: bool = False

    def __post_init__(self) -> None:
        sizes = (self.feat_stride, self.base_size, *self.scales, *self.ratios)
        if not (self.scales and self.ratios and all(1e-6 < size < 1e6 for size in sizes)):
            raise ModelError("feat_stride, base_size, scales and ratios must be positive numbers.")
        if not math.isfinite(self.min_size + self.nms_thresh):
            raise ModelError("The minimum size and the NMS threshold must be finite.")

    def anchors(self) -> Array:
        """(ratios·scales, 4): inclusive pixel boxes around the first cell."""

        def whole(sides: Array) -> Array:
            return np.floor(sides + 0.5) if self.rounds_half_up else np.round(sides)

        ratios = np.array(self.ratios)
        widths = whole(np.sqrt(self.base_size**2 / ratios))
        shapes = np.stack([widths, whole(widths * ratios)], axis=1)
        reach = (shapes[:, None] * np.array(self.scales)[:, None]).reshape(-1, 2) - 1
        boxes: Array = (self.base_size - 1 + np.hstack([-reach, reach])) / 2
        return boxes


def read_settings(param: LayerParameter) -> Settings:
    """A Python layer's `proposal_param` stands in for py-faster-rcnn's configuration file."""
    if not param.HasField("python_param"):
        settings = Settings(rounds_half_up=True, is_synopsys=param.fork == param.SYNOPSYS)
    elif param.python_param.layer != "ProposalLayer":
        raise UnsupportedError(
            "Of rpn.proposal_layer only ProposalLayer is built in, "
            f'not "{param.python_param.layer}". '
            "Put the module that defines it on PYTHONPATH."
        )
    else:
        settings = Settings(**_from_param_str(param.python_param.param_str))
        if param.phase == TRAIN:
            settings = replace(settings, pre_nms_topn=12000, post_nms_topn=2000)
    return replace(settings, **_from_message(param.proposal_param))


def _from_message(param: ProposalParameter) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for field, value in param.ListFields():
        if field.name in _SYNOPSYS_COUNTS:
            name, choices = _SYNOPSYS_COUNTS[field.name]
            if value not in choices:
                raise UnsupportedError(
                    f"{field.name} is a count in synopsys-caffe, 1 or 3, but found {value}. "
                    f"List the values instead, as {name[:-1]}."
                )
            given[name] = choices[value]
        elif field.name in ("scale", "ratio"):
            given[f"{field.name}s"] = tuple(value)
        else:
            given[_SYNOPSYS_NAMES.get(field.name, field.name)] = value
    return given


def _from_param_str(text: str) -> dict[str, Any]:
    """Read a YAML mapping, in block or flow style, of numbers and lists of numbers."""
    body = re.sub(r"#.*", "", text).strip().removeprefix("{").rstrip("}, \t\r\n")
    given: dict[str, Any] = {}
    position = 0
    try:
        while entry := _ENTRY.match(body, position):
            key, flow, block, single = entry.groups()
            if key not in _PARAM_STR_KEYS:
                raise UnsupportedError(
                    f'The built-in proposal layer has no setting "{key}" in param_str.'
                    f"{did_you_mean(key, _PARAM_STR_KEYS)}"
                )
            words = block.split()[1::2] if block else (flow or single or "").split(",")
            numbers = tuple(float(word) for word in words if word.strip())
            if key in ("scales", "ratios"):
                given[key] = numbers
            else:
                (given[key],) = numbers
            position = entry.end()
        if position < len(body):
            raise ValueError
    except ValueError:
        raise ModelError(
            f"Cannot read param_str from {body[position:][:40]!r} on. Expected entries such as "
            "'feat_stride': 16 and 'scales': [8, 16, 32]."
        ) from None
    return given
