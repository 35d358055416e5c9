"""The compiled schema. proto/compile.sh makes it from proto/caffe.proto."""
