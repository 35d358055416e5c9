"""Each section of a Darknet cfg as Caffe layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import ShapeError, UnsupportedError, did_you_mean
from ...proto.caffe_pb2 import NetParameter
from ...runtime.device import Shape
from .cfg import Section

BATCH_NORM_GUARD = 1e-6
"""Darknet divides by √variance + guard, which is √(variance + 2·guard·√variance + guard²)."""

_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "leaky": ("ReLU", {"relu_param": {"negative_slope": 0.1}}),
    "relie": ("ReLU", {"relu_param": {"negative_slope": 0.01}}),
    "relu": ("ReLU", {}),
    "logistic": ("Sigmoid", {}),
    "tanh": ("TanH", {}),
    "elu": ("ELU", {}),
}
_REGION_FLAGS = ("softmax", "background", "bias_match", "rescore")
_REGION_NUMBERS = (
    *("thresh", "object_scale", "noobject_scale", "class_scale", "coord_scale", "mask_scale"),
)
_WITHOUT_EFFECT = {
    "region": ("jitter", "random", "max", "absolute", "log", "sqrt", "classfix"),
    "softmax": ("noloss",),
    "cost": ("type", "scale", "ratio", "noobj", "thresh"),
}
_TRAINING_ONLY = ("learning_rate", "stopbackward", "onlyforward", "dontsave", "smooth", "dot")
_OFF_AT_ZERO = (
    *("binary", "xnor", "flipped", "flatten", "extra", "spatial", "truth"),
    *("dontload", "dontloadscales", "numload"),
)


class Output(NamedTuple):
    blob: str
    channels: int
    height: int
    width: int


class Filters(NamedTuple):
    """A convolution's layer and the shape of its weights, and its BatchNorm and Scale, if any."""

    layer: str
    shape: Shape
    normalizers: tuple[str, ...]


@dataclass
class Translation:
    """A net so far. `outputs` has the input and then each section's output."""

    net: NetParameter = field(default_factory=NetParameter)
    lines: list[int | None] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    filters: list[Filters] = field(default_factory=list)

    def add_input(self, section: Section) -> None:
        shape = [section.integer(key, 0) for key in ("channels", "height", "width")]
        self.net.layer.add(
            name="data", type="Input", top=["data"], input_param={"shape": [{"dim": [1, *shape]}]}
        )
        self.lines.append(section.line)
        self.outputs.append(Output("data", *shape))

    def add_section(self, section: Section) -> None:
        if section.kind not in _SECTIONS:
            raise UnsupportedError(
                f"{section.place()} is not a section of the YOLOv2 family that caffe-py reads."
                f"{did_you_mean(section.kind, _SECTIONS)}"
            )
        output = _SECTIONS[section.kind](self, section, self.outputs[-1])
        harmless = (*_TRAINING_ONLY, *_WITHOUT_EFFECT.get(section.kind, ()))
        section.refuse_unread(harmless, _OFF_AT_ZERO)
        if min(output[1:]) < 1:
            raise ShapeError(f"{section.place()} leaves nothing of {self.outputs[-1][1:]}.")
        self.lines += [section.line] * (len(self.net.layer) - len(self.lines))
        self.outputs.append(output)

    def add(self, stem: str, type_: str, bottoms: Sequence[str], **fields: Any) -> str:
        """Append a layer with a new top, and return the name that both have."""
        name = f"{stem}{len(self.outputs) - 1}"
        self.net.layer.add(name=name, type=type_, bottom=bottoms, top=[name], **fields)
        return name

    def add_in_place(self, blob: str, suffix: str, type_: str, **fields: Any) -> str:
        name = f"{blob}_{suffix}"
        self.net.layer.add(name=name, type=type_, bottom=[blob], top=[blob], **fields)
        return name

    def activate(self, blob: str, section: Section, default: str) -> None:
        name = section.text("activation", default)
        if name in _ACTIVATIONS:
            type_, fields = _ACTIVATIONS[name]
            self.add_in_place(blob, name, type_, **fields)
        elif name != "linear":
            raise UnsupportedError(
                f"{section.place('activation')} has the activation {name[:40]!r}; caffe-py has "
                f"linear, {', '.join(_ACTIVATIONS)}."
            )

    def earlier(self, section: Section, key: str) -> list[Output]:
        """The outputs that `key` names: by index, or counting back if negative."""
        done, indices = self.outputs[1:], section.numbers(key)
        if not indices or any(i % 1 or not -len(done) <= i < len(done) for i in indices):
            raise section.misfit(key, f"among the {len(done)} sections before it")
        return [done[int(index)] for index in indices]


def _convolutional(net: Translation, section: Section, x: Output) -> Output:
    filters, size, stride, groups = (
        section.integer(key, 1) for key in ("filters", "size", "stride", "groups")
    )
    padding = section.integer("padding", 0, least=0)
    pad = size // 2 if section.flag("pad") else padding
    normalized = section.flag("batch_normalize")
    if x.channels % groups or filters % groups:
        raise section.misfit("groups", f"a divisor of {x.channels} channels and {filters} filters")
    param = {
        "num_output": filters,
        "kernel_size": [size],
        "stride": [stride],
        "pad": [pad],
        "group": groups,
        "bias_term": not normalized,
        "weight_filler": {"type": "msra"},
    }
    name = net.add("conv", "Convolution", [x.blob], convolution_param=param)
    normalizers: tuple[str, ...] = ()
    if normalized:
        normalizers = (
            net.add_in_place(
                name, "bn", "BatchNorm", batch_norm_param={"eps": BATCH_NORM_GUARD**2}
            ),
            net.add_in_place(name, "scale", "Scale", scale_param={"bias_term": True}),
        )
    net.filters.append(Filters(name, (filters, x.channels // groups, size, size), normalizers))
    net.activate(name, section, "logistic")
    return Output(name, filters, *((n + 2 * pad - size) // stride + 1 for n in x[2:]))


def _maxpool(net: Translation, section: Section, x: Output) -> Output:
    """Darknet's padding is a total, of which the far side gets the odd cell.

    Each form here gives Darknet's windows at every input size, so the net may be reshaped.
    """
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    padding = section.integer("padding", size - 1, least=0)

    def pool(stem: str, bottom: str, size: int, stride: int, pad: int, round_up: bool) -> str:
        param: dict[str, int | str] = {"pool": "MAX", "kernel_size": size, "stride": stride}
        param |= {"pad": pad} if pad else {}
        param |= {} if round_up or stride == 1 else {"round_mode": "FLOOR"}
        return net.add(stem, "Pooling", [bottom], pooling_param=param)

    if padding // 2 + padding % 2 < size and (padding % 2 == 0 or stride == 2):
        name = pool("pool", x.blob, size, stride, padding // 2, round_up=padding % 2 == 1)
    elif padding == size - 1:
        # Take every window, with one more at the start, and crop that one off.
        padded = pool("padded_pool", x.blob, size, 1, size // 2, round_up=False)
        stem = "pool" if stride == 1 else "dense_pool"
        name = net.add(stem, "Crop", [padded, x.blob], crop_param={"axis": 2, "offset": [1]})
        if stride > 1:
            name = pool("pool", name, 1, stride, 0, round_up=False)
    else:
        raise UnsupportedError(
            f"{section.place('padding')} with size {size}, stride {stride} and padding {padding} "
            "has no equal among Caffe's layers."
        )
    return Output(name, x.channels, *((n + padding - size) // stride + 1 for n in x[2:]))


def _route(net: Translation, section: Section, x: Output) -> Output:
    parts = net.earlier(section, "layers")
    if len({part[2:] for part in parts}) > 1:
        raise ShapeError(f"{section.place()} cannot join the shapes {[p[1:] for p in parts]}.")
    if len(parts) == 1:
        return parts[0]
    name = net.add("route", "Concat", [part.blob for part in parts])
    return Output(name, sum(part.channels for part in parts), *parts[0][2:])


def _shortcut(net: Translation, section: Section, x: Output) -> Output:
    other, *more = net.earlier(section, "from")
    if more or other[1:] != x[1:]:
        raise UnsupportedError(
            f"{section.place()} adds {[part[1:] for part in (other, *more)]} to {x[1:]}; "
            "caffe-py adds one section of the same shape."
        )
    param = {"coeff": [section.number("alpha", 1), section.number("beta", 1)]}
    name = net.add("shortcut", "Eltwise", [x.blob, other.blob], eltwise_param=param)
    net.activate(name, section, "linear")
    return x._replace(blob=name)


def _reorg(net: Translation, section: Section, x: Output) -> Output:
    s, reverse = section.integer("stride", 1), section.flag("reverse")
    name = net.add("reorg", "Reorg", [x.blob], reorg_param={"stride": s, "reverse": reverse})
    if reverse:
        return Output(name, x.channels // s**2, x.height * s, x.width * s)
    return Output(name, x.channels * s**2, x.height // s, x.width // s)


def _upsample(net: Translation, section: Section, x: Output) -> Output:
    stride, scale = section.integer("stride", 2), section.number("scale", 1)
    name = net.add("upsample", "Upsample", [x.blob], upsample_param={"scale": stride})
    if scale != 1:
        net.add_in_place(name, "scale", "Power", power_param={"scale": scale})
    return Output(name, x.channels, x.height * stride, x.width * stride)


def _region(net: Translation, section: Section, x: Output) -> Output:
    param: dict[str, Any] = {
        "classes": section.integer("classes", 20),
        "coords": section.integer("coords", 4, least=4),
        "num": section.integer("num", 1),
        "anchors": section.numbers("anchors"),
    }
    param |= {key: True for key in _REGION_FLAGS if section.flag(key)}
    param |= {key: section.number(key, 0) for key in _REGION_NUMBERS if section.text(key)}
    for key in ("tree", "map"):
        if path := section.text(key):
            if not path.isprintable():
                raise section.misfit(key, "a file name in UTF-8")
            param[key] = path
    return x._replace(blob=net.add("region", "Region", [x.blob], region_param=param))


def _avgpool(net: Translation, section: Section, x: Output) -> Output:
    param = {"pool": "AVE", "global_pooling": True}
    return Output(net.add("pool", "Pooling", [x.blob], pooling_param=param), x.channels, 1, 1)


def _softmax(net: Translation, section: Section, x: Output) -> Output:
    if (*x[2:], section.number("groups", 1), section.number("temperature", 1)) != (1, 1, 1, 1):
        raise UnsupportedError(
            f"{section.place()} is read only on a 1 x 1 map, with groups=1 and temperature=1."
        )
    return x._replace(blob=net.add("softmax", "Softmax", [x.blob]))


def _dropout(net: Translation, section: Section, x: Output) -> Output:
    param = {"dropout_ratio": section.number("probability", 0.5)}
    return x._replace(blob=net.add("dropout", "Dropout", [x.blob], dropout_param=param))


_SECTIONS: dict[str, Callable[[Translation, Section, Output], Output]] = {
    **dict.fromkeys(("convolutional", "conv"), _convolutional),
    **dict.fromkeys(("maxpool", "max"), _maxpool),
    **dict.fromkeys(("avgpool", "avg"), _avgpool),
    **dict.fromkeys(("softmax", "soft"), _softmax),
    "route": _route,
    "shortcut": _shortcut,
    "reorg": _reorg,
    "upsample": _upsample,
    "region": _region,
    "dropout": _dropout,
    "cost": lambda net, section, x: x,
}
