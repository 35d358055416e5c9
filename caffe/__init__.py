"""`import caffe` gives caffe-py. The stubs beside this file describe its submodules."""

from typing import TYPE_CHECKING

import caffe_py

__version__ = "1.0.0"
"""The release of Caffe whose interface this is. `caffe_py.__version__` is caffe-py's own."""

if TYPE_CHECKING:
    from caffe_py import *  # noqa: F403
else:
    __all__ = caffe_py.__all__
    __dir__ = caffe_py.__dir__

    def __getattr__(name: str) -> object:
        return getattr(caffe_py, name)
