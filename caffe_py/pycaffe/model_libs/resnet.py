"""ResNet-101 and ResNet-152, under the layer names of the published weights."""

from typing import Any

from ..net_spec import NetSpec, layers, params
from .blocks import ConvBNLayer


def _affixes(conv: str, bn: str, scale: str) -> dict[str, Any]:
    prefixes = {"conv_prefix": conv, "bn_prefix": bn, "scale_prefix": scale}
    return prefixes | {"bn_postfix": "", "scale_postfix": ""}


def ResBody(
    net: NetSpec,
    from_layer: str,
    block_name: str,
    out2a: int,
    out2b: int,
    out2c: int,
    stride: int,
    use_branch1: bool,
    dilation: int = 1,
    **bn_param: Any,
) -> None:
    """A bottleneck block whose top is `res<block_name>`. `use_branch1` projects the shortcut."""
    name = f"res{block_name}"
    options = _affixes(f"{name}_", f"bn{block_name}_", f"scale{block_name}_") | bn_param

    def add(source: str, branch: str, relu: bool, channels: int, *window: Any) -> str:
        ConvBNLayer(net, source, branch, True, relu, channels, *window, **options)
        return f"{name}_{branch}"

    # The windows are kernel size, pad, stride and dilation.
    shortcut = add(from_layer, "branch1", False, out2c, 1, 0, stride) if use_branch1 else from_layer
    residual = add(from_layer, "branch2a", True, out2a, 1, 0, stride)
    residual = add(residual, "branch2b", True, out2b, 3, dilation, 1, dilation)
    residual = add(residual, "branch2c", False, out2c, 1, 0, 1)
    net[name] = layers.Eltwise(net[shortcut], net[residual])
    net[f"{name}_relu"] = layers.ReLU(net[name], in_place=True)


def _resnet(
    net: NetSpec,
    from_layer: str,
    repeats: tuple[int, int],
    use_pool5: bool,
    dilate: bool,
    bn_param: dict[str, Any],
) -> NetSpec:
    """`repeats` counts the blocks after the first in stages 3 and 4."""
    stem = _affixes("", "bn_", "scale_") | bn_param
    ConvBNLayer(net, from_layer, "conv1", True, True, 64, kernel_size=7, pad=3, stride=2, **stem)
    net.pool1 = layers.Pooling(net.conv1, pool=params.Pooling.MAX, kernel_size=3, stride=2)
    third, fourth = ([f"b{i + 1}" for i in range(count)] for count in repeats)
    source = "pool1"
    for stage, later_blocks in enumerate((["b", "c"], third, fourth, ["b", "c"]), 2):
        width = 16 << stage
        dilation = 2 if dilate and stage == 5 else 1
        for block in ("a", *later_blocks):
            name, is_first = f"{stage}{block}", block == "a"
            stride = 2 if is_first and stage > 2 and dilation == 1 else 1
            widths = (width, width, 4 * width)
            ResBody(net, source, name, *widths, stride, is_first, dilation, **bn_param)
            source = f"res{name}"
    if use_pool5:
        net.pool5 = layers.Pooling(net[source], pool=params.Pooling.AVE, global_pooling=True)
    return net


def ResNet101Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    return _resnet(net, from_layer, (3, 22), use_pool5, use_dilation_conv5, bn_param)


def ResNet152Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    return _resnet(net, from_layer, (7, 35), use_pool5, use_dilation_conv5, bn_param)
