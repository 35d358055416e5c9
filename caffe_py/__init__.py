"""Caffe in Python, with no C++ build. `import caffe` gives the same objects."""

import importlib
import sys
from typing import TYPE_CHECKING

from . import dnn, proto, pycaffe
from .blob import Blob
from .cpu.threads import get_num_threads, set_num_threads
from .device import set_device, set_mode_cpu, set_mode_gpu
from .errors import CaffeError
from .layer import Layer
from .net import Net
from .proto.caffe_pb2 import TEST, TRAIN
from .pycaffe import classifier, coord_map, detector, draw, io, model_libs, net_spec
from .pycaffe.classifier import Classifier
from .pycaffe.detector import Detector
from .pycaffe.net_spec import NetSpec, layers, params, to_proto
from .pycaffe.runtime import (
    NCCL,
    Timer,
    has_nccl,
    init_log,
    log,
    set_multiprocess,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from .random import set_random_seed
from .registry import layer_type_list, register

__version__ = "0.1.0"
__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "CaffeError",
    "Classifier",
    "Detector",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "Timer",
    "check_parity",
    "classifier",
    "detector",
    "dnn",
    "get_num_threads",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "load_darknet",
    "log",
    "net_spec",
    "params",
    "proto",
    "pycaffe",
    "register",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_num_threads",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]


def _add_submodules(package: str) -> None:
    """Let `import <package>.io` and the like find the modules that are already loaded."""
    named = (classifier, coord_map, detector, dnn, draw, io, model_libs, net_spec, proto, pycaffe)
    modules = {module.__name__.rpartition(".")[2]: module for module in named} | {"_caffe": pycaffe}
    vars(sys.modules[package]).update(modules)
    sys.modules.update({f"{package}.{name}": module for name, module in modules.items()})
    sys.modules[f"{package}.proto.caffe_pb2"] = proto.caffe_pb2


_add_submodules(__name__)

if TYPE_CHECKING:
    from .darknet import load_darknet
    from .parity import check_parity
    from .training.solver import (
        AdaDeltaSolver,
        AdaGradSolver,
        AdamSolver,
        NesterovSolver,
        RMSPropSolver,
        SGDSolver,
        Solver,
        get_solver,
    )
else:
    _LOADED_ON_USE = {
        "check_parity": ".parity",
        "load_darknet": ".darknet",
        "get_solver": ".training.solver",
        **{name: ".training.solver" for name in __all__ if name.endswith("Solver")},
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LOADED_ON_USE]
