"""Inception v3, under the layer names of the published weights."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..net_spec import NetSpec, Top, layers, params
from .blocks import ConvBNLayer

_Step = dict[str, Any]
_MAX, _AVE = params.Pooling.MAX, params.Pooling.AVE


def _conv(channels: int, height: int = 1, width: int | None = None) -> _Step:
    """A convolution that keeps the size."""
    kernel = [height, width or height]
    pad = [length // 2 for length in kernel]
    return {"num_output": channels, "kernel_size": kernel, "pad": pad, "stride": 1}


def _unpadded(channels: int, stride: int) -> _Step:
    return _conv(channels, 3) | {"pad": 0, "stride": stride}


def _pool(method: int) -> _Step:
    return {"pool": method, "kernel_size": 3, "pad": 1, "stride": 1}


_HALVING_POOL = _pool(_MAX) | {"pad": 0, "stride": 2}
_STEM = [
    *(_unpadded(32, 2), _unpadded(32, 1), _conv(64, 3), _HALVING_POOL),
    *(_conv(80), _unpadded(192, 1), _HALVING_POOL),
]
_FORK = [_conv(384, 1, 3), _conv(384, 3, 1)]


class _Tower(NamedTuple):
    suffix: str
    steps: list[_Step]
    forks: bool = False
    """It ends in the two convolutions of `_FORK`, side by side."""


def _modules() -> Iterator[list[_Tower]]:
    for pooled in (32, 64, 64):
        yield [
            _Tower("", [_conv(64)]),
            _Tower("/tower", [_conv(48), _conv(64, 5)]),
            _Tower("/tower_1", [_conv(64), _conv(96, 3), _conv(96, 3)]),
            _Tower("/tower_2", [_pool(_AVE), _conv(pooled)]),
        ]
    yield [
        _Tower("", [_unpadded(384, 2)]),
        _Tower("/tower", [_conv(64), _conv(96, 3), _unpadded(96, 2)]),
        _Tower("", [_HALVING_POOL]),
    ]
    for inner in (128, 160, 160, 192):
        narrow, across, down = _conv(inner), _conv(inner, 1, 7), _conv(inner, 7, 1)
        yield [
            _Tower("", [_conv(192)]),
            _Tower("/tower", [narrow, across, _conv(192, 7, 1)]),
            _Tower("/tower_1", [narrow, down, across, down, _conv(192, 1, 7)]),
            _Tower("/tower_2", [_pool(_AVE), _conv(192)]),
        ]
    yield [
        _Tower("/tower", [_conv(192), _unpadded(320, 2)]),
        _Tower("/tower_1", [_conv(192), _conv(192, 1, 7), _conv(192, 7, 1), _unpadded(192, 2)]),
        _Tower("", [_HALVING_POOL]),
    ]
    for method in (_AVE, _MAX):
        yield [
            _Tower("", [_conv(320)]),
            _Tower("/tower", [_conv(384)], forks=True),
            _Tower("/tower_1", [_conv(448), _conv(384, 3)], forks=True),
            _Tower("/tower_2", [_pool(method), _conv(192)]),
        ]


def _numbered(name: str, index: int) -> str:
    return f"{name}_{index}" if index else name


def _named(steps: list[_Step]) -> list[_Step]:
    """conv, conv_1, ... and pool, pool_1, ..."""
    kinds = ["pool" if "pool" in step else "conv" for step in steps]
    names = [_numbered(kind, kinds[:i].count(kind)) for i, kind in enumerate(kinds)]
    return [step | {"name": name} for step, name in zip(steps, names, strict=True)]


def _stack(
    net: NetSpec, source: str, prefix: str, steps: Iterable[Mapping[str, Any]], bn_param: _Step
) -> str:
    """Add the steps one after another, and return the name of the last."""
    for step in steps:
        settings = dict(step)
        name = prefix + settings.pop("name")
        if "num_output" in settings:
            ConvBNLayer(net, source, name, True, True, use_scale=False, **settings | bn_param)
        else:
            net[name] = layers.Pooling(net[source], **settings)
        source = name
    return source


def InceptionTower(
    net: NetSpec,
    from_layer: str,
    tower_name: str,
    layer_params: Iterable[Mapping[str, Any]],
    **bn_param: Any,
) -> Top:
    """A chain of layers, each a `name` with the settings of `ConvBNLayer` or of Pooling."""
    top: Top = net[_stack(net, from_layer, f"{tower_name}/", layer_params, bn_param)]
    return top


def InceptionV3Body(
    net: NetSpec, from_layer: str, output_pred: bool = False, **bn_param: Any
) -> NetSpec:
    """Up to `mixed_10/join`; with `output_pred`, up to the 1,008 classes of `softmax_prob`."""

    def join(name: str, sources: list[str]) -> str:
        net[name] = layers.Concat(*(net[source] for source in sources), axis=1)
        return name

    def add_tower(source: str, name: str, tower: _Tower) -> str:
        end = _stack(net, source, f"{name}/", _named(tower.steps), bn_param)
        if not tower.forks:
            return end
        prongs = [_stack(net, end, f"{name}/mixed/", [step], bn_param) for step in _named(_FORK)]
        return join(f"{name}/mixed", prongs)

    source = _stack(net, from_layer, "", _named(_STEM), bn_param)
    for index, towers in enumerate(_modules()):
        module = _numbered("mixed", index)
        ends = [add_tower(source, module + tower.suffix, tower) for tower in towers]
        source = join(f"{module}/join", ends)
    if output_pred:
        net.pool_3 = layers.Pooling(net[source], pool=_AVE, kernel_size=8, pad=0, stride=1)
        net.softmax = layers.InnerProduct(net.pool_3, num_output=1008)
        net.softmax_prob = layers.Softmax(net.softmax)
    return net
