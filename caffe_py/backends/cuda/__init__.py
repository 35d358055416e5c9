"""The GPU forms of `caffe_py.backends.cpu.kernels`, which documents each function."""
