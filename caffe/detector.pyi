from caffe_py.pycaffe.detector import *  # noqa: F403
