"""Lets `import caffe.io` and the like give the module that has that job here, loaded once."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_PYCAFFE = ("classifier", "coord_map", "detector", "draw", "io", "model_libs", "net_spec")
MODULES = {
    **{name: f"caffe_py.pycaffe.{name}" for name in _PYCAFFE},
    **{name: f"caffe_py.{name}" for name in ("dnn", "proto", "proto.caffe_pb2", "pycaffe")},
    "_caffe": "caffe_py.pycaffe",
}
"""By their names below `caffe` or `caffe_py`."""


def load(name: str) -> ModuleType:
    if name == "proto":  # scripts reach the schema as an attribute, without importing it
        importlib.import_module(MODULES["proto.caffe_pb2"])
    return importlib.import_module(MODULES[name])


class Importer:
    """For `sys.meta_path`: both the finder and the loader."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package in ("caffe", "caffe_py") and MODULES.get(name, fullname) != fullname:
            return ModuleSpec(fullname, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = load(module.__name__.partition(".")[2])
