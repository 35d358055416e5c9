"""VGG-16 and ZF: bodies that are one chain of layers."""

from collections.abc import Iterable
from typing import Any

from ..net_spec import NetSpec, layers, params
from .blocks import rates, with_bias

_VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
"""Channels, and the number of convolutions."""
_ZF_STAGES = ((96, 7, 2), (256, 5, 2), (384, 3, 1), (384, 3, 1), (256, 3, 1))
"""Channels, kernel size and stride."""

_VGG_FC6_DILATION = {(False, False): 1, (False, True): 3, (True, False): 2, (True, True): 6}
"""By `dilated` and `reduced`."""
_ZF_FC6 = {
    (False, False): {"kernel_size": 6, "pad": 2},
    (False, True): {"kernel_size": 3, "pad": 2, "dilation": 2},
    (True, False): {"kernel_size": 6, "pad": 5, "dilation": 2},
    (True, True): {"kernel_size": 3, "pad": 5, "dilation": 5},
}


class _Chain:
    """Adds each layer on top of the one before."""

    def __init__(self, net: NetSpec, start: str) -> None:
        self.net, self.top = net, net[start]

    def add(self, name: str, kind: str, **settings: Any) -> None:
        self.top = self.net[name] = getattr(layers, kind)(self.top, **settings)

    def convolve(self, name: str, channels: int, **window: int) -> None:
        self.add(name, "Convolution", num_output=channels, **window, **with_bias())

    def relu(self, name: str) -> None:
        self.add(name, "ReLU", in_place=True)

    def max_pool(self, name: str, **window: int) -> None:
        self.add(name, "Pooling", pool=params.Pooling.MAX, **window)

    def fully_connect(self, window: dict[str, int] | None, reduced: bool, dropout: bool) -> None:
        """fc6 and fc7, as convolutions if fc6 has a `window`."""
        for number, sizes in ((6, window), (7, window and {"kernel_size": 1})):
            if sizes:
                self.convolve(f"fc{number}", 1024 if reduced else 4096, **sizes)
            else:
                self.add(f"fc{number}", "InnerProduct", num_output=4096)
            self.relu(f"relu{number}")
            if dropout:
                self.net[f"drop{number}"] = layers.Dropout(
                    self.top, in_place=True, dropout_ratio=0.5
                )


def _same_size(kernel: int, dilation: int | None = None) -> dict[str, int]:
    window = {"kernel_size": kernel, "pad": kernel // 2 * (dilation or 1)}
    return window | {"dilation": dilation} if dilation else window


def _freeze(net: NetSpec, names: Iterable[str]) -> NetSpec:
    for name in names:
        if name in net:
            net.update(name, with_bias() | {"param": rates((0, 0)) * 2})
    return net


def VGGNetBody(
    net: NetSpec,
    from_layer: str,
    need_fc: bool = True,
    fully_conv: bool = False,
    reduced: bool = False,
    dilated: bool = False,
    nopool: bool = False,
    dropout: bool = True,
    freeze_layers: Iterable[str] = (),
    dilate_pool4: bool = False,
) -> NetSpec:
    """conv1_1 to conv5_3, and with `need_fc` on to fc7.

    `dilated` and `dilate_pool4` give pool5 and pool4 a stride of 1, and dilate what follows.
    `reduced` is SSD's smaller fc6 and fc7. `nopool` shrinks with convolutions.
    """
    chain = _Chain(net, from_layer)
    dilation = 2 if dilate_pool4 and not nopool else 1
    keeps_size = {4: dilation > 1, 5: dilated}
    for stage, (channels, depth) in enumerate(_VGG_STAGES, 1):
        window = _same_size(3, dilation if stage == 5 else None)
        for index in range(1, depth + 1):
            chain.convolve(f"conv{stage}_{index}", channels, **window)
            chain.relu(f"relu{stage}_{index}")
        if stage == 5 and not need_fc:
            break
        stride = 1 if keeps_size.get(stage) else 2
        if nopool:
            chain.convolve(f"conv{stage}_{depth + 1}", channels, stride=stride, **_same_size(3))
        else:
            window = _same_size(3) if stride == 1 else {"kernel_size": 2}
            chain.max_pool(f"pool{stage}", stride=stride, **window)
    if need_fc:
        fc6 = _same_size(3 if reduced else 7, dilation * _VGG_FC6_DILATION[dilated, reduced])
        chain.fully_connect(fc6 if fully_conv else None, reduced, dropout)
    return _freeze(net, freeze_layers)


def ZFNetBody(
    net: NetSpec,
    from_layer: str,
    need_fc: bool = True,
    fully_conv: bool = False,
    reduced: bool = False,
    dilated: bool = False,
    dropout: bool = True,
    need_fc8: bool = False,
    freeze_layers: Iterable[str] = (),
) -> NetSpec:
    """conv1 to conv5, with options as for `VGGNetBody`. `need_fc8` adds a 1,000-way classifier."""
    chain = _Chain(net, from_layer)
    lrn = {"norm_region": params.LRN.WITHIN_CHANNEL, "engine": params.LRN.CAFFE}
    for stage, (channels, kernel, stride) in enumerate(_ZF_STAGES, 1):
        window = _same_size(kernel) | ({"stride": stride} if stride > 1 else {})
        chain.convolve(f"conv{stage}", channels, **window)
        chain.relu(f"relu{stage}")
        if stride > 1:
            chain.add(f"norm{stage}", "LRN", local_size=3, alpha=5e-5, beta=0.75, **lrn)
            chain.max_pool(f"pool{stage}", stride=2, **_same_size(3))
    if need_fc:
        chain.max_pool("pool5", stride=1 if dilated else 2, **_same_size(3))
        chain.fully_connect(_ZF_FC6[dilated, reduced] if fully_conv else None, reduced, dropout)
    if need_fc8:
        if fully_conv:
            chain.convolve("fc8", 1000, kernel_size=1)
        else:
            chain.add("fc8", "InnerProduct", num_output=1000)
        chain.add("prob", "Softmax")
    return _freeze(net, freeze_layers)
