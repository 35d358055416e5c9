"""Caffe in Python, with no C++ build. `import caffe` gives the same objects.

Each name is imported when it is first used, so that a script pays only for what it needs.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING

from .runtime import aliases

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


sys.meta_path.insert(0, aliases.Importer())

if TYPE_CHECKING:
    from . import dnn, proto, pycaffe
    from .blob import Blob
    from .darknet import load_darknet
    from .errors import CaffeError
    from .layer import Layer
    from .net import Net
    from .parity import check_parity
    from .proto.caffe_pb2 import TEST, TRAIN
    from .pycaffe import classifier, detector, io, net_spec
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
    from .registry import layer_type_list, register
    from .runtime.device import set_device, set_mode_cpu, set_mode_gpu
    from .runtime.random import set_random_seed
    from .runtime.threads import get_num_threads, set_num_threads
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
    _NAMES_IN = {
        ".blob": "Blob",
        ".runtime.threads": "get_num_threads set_num_threads",
        ".darknet": "load_darknet",
        ".runtime.device": "set_device set_mode_cpu set_mode_gpu",
        ".errors": "CaffeError",
        ".layer": "Layer",
        ".net": "Net",
        ".parity": "check_parity",
        ".proto.caffe_pb2": "TEST TRAIN",
        ".pycaffe.classifier": "Classifier",
        ".pycaffe.detector": "Detector",
        ".pycaffe.net_spec": "NetSpec layers params to_proto",
        ".pycaffe.runtime": "NCCL Timer has_nccl init_log log set_multiprocess set_solver_count "
        "set_solver_rank solver_count solver_rank",
        ".runtime.random": "set_random_seed",
        ".registry": "layer_type_list register",
        ".training.solver": "AdaDeltaSolver AdaGradSolver AdamSolver NesterovSolver RMSPropSolver "
        "SGDSolver Solver get_solver",
    }
    _HOMES = {name: home for home, names in _NAMES_IN.items() for name in names.split()}

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            value = getattr(importlib.import_module(_HOMES[name], __name__), name)
        elif name in aliases.MODULES:
            value = aliases.load(name)
        elif name.isalpha() and importlib.util.find_spec(f".{name}", __name__):
            value = importlib.import_module(f".{name}", __name__)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*{*globals(), *_HOMES, *filter(str.isidentifier, aliases.MODULES)}]
