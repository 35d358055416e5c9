from caffe_py.pycaffe.draw import *  # noqa: F403
