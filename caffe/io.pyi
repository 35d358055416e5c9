from caffe_py.pycaffe.io import *  # noqa: F403
