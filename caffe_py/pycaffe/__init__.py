"""The parts of pycaffe that sit on top of `Net`.

This package also stands in for `caffe.pycaffe` and `caffe._caffe`, where scripts look for the
classes and functions that `caffe` itself has.
"""

from typing import Any

import caffe_py


def __getattr__(name: str) -> Any:
    return getattr(caffe_py, name)
