"""The GPU forms of `caffe_py.kernels`, which documents each function."""
