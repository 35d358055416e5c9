"""The CPU's forms of the kernels in `caffe_py.maths`, which documents each."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
