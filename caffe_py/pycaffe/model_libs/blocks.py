"""Convolution blocks, which all the builders are made of."""

from typing import Any

from ...errors import ModelError
from ..net_spec import NetSpec, layers

Sizes = int | list[int]
"""One number, or a height and a width."""


def rates(*pairs: tuple[float, float]) -> list[dict[str, float]]:
    """A layer's `param` entries, from each blob's lr_mult and decay_mult."""
    return [{"lr_mult": rate, "decay_mult": decay} for rate, decay in pairs]


def constant(value: float) -> dict[str, Any]:
    return {"type": "constant", "value": value}


def with_bias(lr_mult: float = 1) -> dict[str, Any]:
    """The training settings of a convolution that no BatchNorm follows."""
    return {
        "param": rates((lr_mult, 1), (2 * lr_mult, 0)),
        "weight_filler": {"type": "xavier"},
        "bias_filler": constant(0),
    }


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """`num` values, from a list of as many or from a single one."""
    values = as_list(var)
    if len(values) not in (1, num):
        raise ModelError(f"Expected one value or {num}, but found {var}.")
    return values if len(values) == num else values * num


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def ConvBNLayer(
    net: NetSpec,
    from_layer: str,
    out_layer: str,
    use_bn: bool,
    use_relu: bool,
    num_output: int,
    kernel_size: Sizes,
    pad: Sizes,
    stride: Sizes,
    dilation: int = 1,
    use_scale: bool = True,
    lr_mult: float = 1,
    conv_prefix: str = "",
    conv_postfix: str = "",
    bn_prefix: str = "",
    bn_postfix: str = "_bn",
    scale_prefix: str = "",
    scale_postfix: str = "_scale",
    bias_prefix: str = "",
    bias_postfix: str = "_bias",
    **bn_params: Any,
) -> None:
    """A convolution; then, in place and if asked for, BatchNorm with Scale or Bias, and ReLU.

    `bn_params` may set `eps`, `moving_average_fraction` and `use_global_stats`. The last one also
    freezes the Scale or Bias.
    """
    settings = _geometry(kernel_size, pad, stride, dilation)
    if use_bn:
        filler = {"type": "gaussian", "std": 0.01}
        settings |= {"param": rates((lr_mult, 1)), "weight_filler": filler, "bias_term": False}
    else:
        settings |= with_bias(lr_mult)
    name = conv_prefix + out_layer + conv_postfix
    net[name] = layers.Convolution(net[from_layer], num_output=num_output, **settings)
    if use_bn:
        frozen = bn_params.get("use_global_stats", False)
        averaging = {"moving_average_fraction": bn_params.get("moving_average_fraction", 0.999)}
        normalized = net[bn_prefix + out_layer + bn_postfix] = layers.BatchNorm(
            net[name],
            in_place=True,
            param=rates((0, 0)) * 3,
            eps=bn_params.get("eps", 0.001),
            **({"use_global_stats": True} if frozen else averaging),
        )
        rate = rates((0 if frozen else lr_mult, 0))
        if use_scale:
            fillers = {"filler": constant(1), "bias_filler": constant(0)}
            net[scale_prefix + out_layer + scale_postfix] = layers.Scale(
                normalized, in_place=True, param=rate * 2, bias_term=True, **fillers
            )
        else:
            net[bias_prefix + out_layer + bias_postfix] = layers.Bias(
                normalized, in_place=True, param=rate, filler=constant(0)
            )
    if use_relu:
        net[f"{name}_relu"] = layers.ReLU(net[name], in_place=True)


def _geometry(kernel: Sizes, pad: Sizes, stride: Sizes, dilation: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"dilation": dilation} if dilation > 1 else {}
    given = {"kernel_size": kernel, "pad": pad, "stride": stride}
    pairs = {field: UnpackVariable(sizes, 2) for field, sizes in given.items()}
    is_square = all(height == width for height, width in pairs.values())
    for field, (height, width) in pairs.items():
        stem = field.removesuffix("_size")
        settings |= {field: height} if is_square else {f"{stem}_h": height, f"{stem}_w": width}
    return settings
