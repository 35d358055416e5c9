"""Users' own layer classes, named by `python_param`."""

import importlib
import inspect
from types import ModuleType

from caffe_py.errors import ModelError, did_you_mean
from caffe_py.layer import Layer
from caffe_py.proto.caffe_pb2 import LayerParameter
from caffe_py.registry import create_layer, register

_STAND_INS = {"rpn.proposal_layer": "Proposal"}
"""Built-in types that serve a well-known module for users who do not have it."""

_ORIGINS = {
    "rpn": "py-faster-rcnn's lib folder, or a fork's",
    "roi_data_layer": "py-faster-rcnn's lib folder, or a fork's",
    "spatial_dropout": "ENet's Caffe",
    "yolov2": "Synopsys's Caffe",
}


@register("Python")
def create_python_layer(param: LayerParameter) -> Layer:
    """An instance of the class `layer` of `module`, which is imported from `sys.path`."""
    name, class_name = param.python_param.module, param.python_param.layer
    if not (class_name and all(name.split("."))):
        raise ModelError("python_param needs a module and a layer.")
    module = _import(name)
    if module is None and name in _STAND_INS:
        renamed = LayerParameter()
        renamed.CopyFrom(param)
        renamed.type = _STAND_INS[name]
        return create_layer(renamed)
    if module is None:
        origin = _ORIGINS.get(name.partition(".")[0])
        hint = f" It comes from {origin}." if origin else ""
        raise ModelError(f'There is no Python module "{name}".{hint} Add its folder to PYTHONPATH.')
    if not hasattr(module, class_name):
        hint = did_you_mean(class_name, vars(module))
        raise ModelError(f'The module "{name}" has no class "{class_name}".{hint}')
    layer_class = getattr(module, class_name)
    if not (isinstance(layer_class, type) and issubclass(layer_class, Layer)):
        raise ModelError(f'"{name}.{class_name}" must be a class that derives from caffe.Layer.')
    return _instantiate(layer_class, param)


def _import(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise ModelError(f'The Python module "{name}" cannot be imported: {error}') from error


def _instantiate(layer_class: type[Layer], param: LayerParameter) -> Layer:
    """A user's `__init__` need neither take `param` nor pass it on to ours."""
    layer = layer_class.__new__(layer_class)
    Layer.__init__(layer, param)
    from_file = {name: value for name, value in vars(layer).items() if name != "blobs"}
    takes_param = len(inspect.signature(layer_class.__init__).parameters) > 1
    layer_class.__init__(layer, *[param] * takes_param)
    if layer.layer_param is not param:
        vars(layer).update(from_file)
    return layer
