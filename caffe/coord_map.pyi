from caffe_py.pycaffe.coord_map import *  # noqa: F403
