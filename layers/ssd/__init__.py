"""The layers of Wei Liu's SSD fork of Caffe."""
