"""Caffe in Python, with no C++ build."""

from .blob import Blob
from .device import set_device, set_mode_cpu, set_mode_gpu
from .errors import CaffeError
from .layer import Layer
from .net import Net
from .proto.caffe_pb2 import TEST, TRAIN
from .random import set_random_seed
from .registry import layer_type_list, register

__all__ = [
    "TEST",
    "TRAIN",
    "Blob",
    "CaffeError",
    "Layer",
    "Net",
    "layer_type_list",
    "register",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
]
