"""Caffe's upgrades of old net and solver definitions (util/upgrade_proto.cpp)."""

from collections.abc import Iterable
from itertools import chain, repeat

from google.protobuf.message import Message

from ..errors import ModelError
from ..proto.caffe_pb2 import (
    BlobShape,
    LayerParameter,
    NetParameter,
    SolverParameter,
    V1LayerParameter,
)
from .legacy_types import type_from_v0, type_from_v1

_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # by enum value

# Where the settings of each type went when V0's one flat message was split up.
_SETTINGS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "det_bg_threshold": "bg_threshold",
    "det_context_pad": "context_pad",
    "det_crop_mode": "crop_mode",
    "det_fg_fraction": "fg_fraction",
    "det_fg_threshold": "fg_threshold",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")
# Parallel lists that became the fields of ParamSpec.
_PARAM_LISTS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}


def upgrade_net(param: NetParameter) -> NetParameter:
    """A copy of `param` in the current format."""
    return upgrade_net_with_lines(param, "The net", ())[0]


def upgrade_net_with_lines(
    param: NetParameter, source: str, lines: Iterable[int | None]
) -> tuple[NetParameter, list[int | None]]:
    """Upgrade a net whose layers are at `lines`; also give the lines of the new net's layers."""
    if param.layer and param.layers:
        raise ModelError(
            f'{source} has both "layer" and old-style "layers" blocks. Write all of them as '
            '"layer", with quoted types such as "Convolution".'
        )
    lines = chain(lines, repeat(None))
    layers = list(zip(param.layer, lines, strict=False)) or _old_layers(param, source, lines)
    if inputs := _input_layer(param, source):
        layers.insert(0, (inputs, None))

    net = NetParameter()
    net.CopyFrom(param)
    for field in ("layer", "layers", "input", "input_dim", "input_shape"):
        net.ClearField(field)
    net.layer.extend(layer for layer, _ in layers)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:  # statistics are never learned
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    return net, [line for _, line in layers]


def upgrade_solver(param: SolverParameter, source: str = "The solver") -> SolverParameter:
    """A copy of `param` with the enum `solver_type` replaced by the string `type`."""
    solver = SolverParameter()
    solver.CopyFrom(param)
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise ModelError(f'{source} has both "type" and the older "solver_type". Keep one.')
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")
    return solver


def _old_layers(
    param: NetParameter, source: str, lines: Iterable[int | None]
) -> list[tuple[LayerParameter, int | None]]:
    layers = []
    paddings: dict[str, V1LayerParameter] = {}  # V0's padding layers, by their top
    for old, line in zip(param.layers, lines, strict=False):
        where = f"{source}, line {line}" if line else source
        where += f', layer "{old.name or old.layer.name}"'
        if old.layer.type == "padding":
            if len(old.bottom) != 1 or len(old.top) != 1:
                raise ModelError(f"{where}: a padding layer has one bottom and one top.")
            paddings[old.top[0]] = old
            continue
        layer = _upgrade_layer(old, where)
        for padding in [paddings[bottom] for bottom in old.bottom if bottom in paddings]:
            _absorb_padding(layer, padding, where)
        for top in old.top:
            paddings.pop(top, None)
        layers.append((layer, line))
    return layers


def _absorb_padding(layer: LayerParameter, padding: V1LayerParameter, where: str) -> None:
    if layer.type not in ("Convolution", "Pooling") or len(layer.bottom) != 1:
        raise ModelError(f"{where}: only a convolution or pooling can follow a padding layer.")
    settings = getattr(layer, _SETTINGS[layer.type])
    settings.ClearField("pad")
    _set(settings, "pad", padding.layer.pad)
    layer.bottom[0] = padding.bottom[0]


def _upgrade_layer(old: V1LayerParameter, where: str) -> LayerParameter:
    layer = LayerParameter()
    if old.HasField("layer"):
        layer.type = type_from_v0(old.layer.type)
        if not layer.type:
            raise ModelError(f'{where}: "{old.layer.type}" is not a type of the V0 format.')
    elif old.HasField("type"):
        layer.type = type_from_v1(old.type)

    for field, value in [*old.ListFields(), *old.layer.ListFields()]:
        name = _V0_RENAMED.get(field.name, field.name)
        if name in _PARAM_LISTS:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _PARAM_LISTS[name], item)
        elif name not in ("type", "layer"):
            _set(_home_of(name, layer, where), name, value)

    if layer.type in ("Data", "ImageData", "WindowData"):
        settings = getattr(layer, _SETTINGS[layer.type])
        for name in filter(settings.HasField, _TRANSFORM_FIELDS):
            setattr(layer.transform_param, name, getattr(settings, name))
            settings.ClearField(name)
    return layer


def _home_of(field: str, layer: LayerParameter, where: str) -> Message:
    """The message of `layer` that now holds a field of an old layer."""
    if field in layer.DESCRIPTOR.fields_by_name:
        return layer
    if field in _TRANSFORM_FIELDS:
        return layer.transform_param
    if layer.type in _SETTINGS:
        settings: Message = getattr(layer, _SETTINGS[layer.type])
        if field in settings.DESCRIPTOR.fields_by_name:
            return settings
    raise ModelError(f'{where}: a {layer.type} layer has no setting "{field}". Remove it.')


def _set(message: Message, field: str, value: object) -> None:
    target = getattr(message, field)
    if isinstance(value, Message):
        target.CopyFrom(value)
    elif not hasattr(target, "extend"):
        setattr(message, field, value)
    else:
        target.extend([value] if isinstance(value, int) else value)  # V0's sizes are now lists


def _input_layer(param: NetParameter, source: str) -> LayerParameter | None:
    """The Input layer that the net's `input`, `input_shape` and `input_dim` stand for."""
    names, dims = param.input, param.input_dim
    if not names:
        return None
    if param.input_shape:
        shapes = list(param.input_shape)
        if len(shapes) != len(names):
            raise ModelError(
                f'{source} has {len(names)} "input" and {len(shapes)} "input_shape". '
                "Give one shape for each input."
            )
    elif dims:
        if len(dims) != 4 * len(names):
            raise ModelError(
                f'{source} has {len(names)} "input" and {len(dims)} "input_dim". Give four for '
                "each input, or use input_shape { dim: ... } for another number of axes."
            )
        shapes = [BlobShape(dim=dims[start : start + 4]) for start in range(0, len(dims), 4)]
    else:
        _check_shapeless_inputs(param, source)
        return None
    layer = LayerParameter(name="input", type="Input", top=names)
    layer.input_param.shape.extend(shapes)
    return layer


def _check_shapeless_inputs(param: NetParameter, source: str) -> None:
    """Caffe drops them, which is right for old caffemodels and for blobs that a layer makes."""
    layers: list[LayerParameter | V1LayerParameter] = [*param.layer, *param.layers]
    if any(layer.blobs for layer in layers) or any(old.layer.blobs for old in param.layers):
        return
    made = {top for layer in layers for top in layer.top if top not in layer.bottom}
    for name in param.input:
        if name not in made:
            raise ModelError(
                f'{source}: input "{name}" has no shape. Add input_shape {{ dim: ... }} after it.'
            )
