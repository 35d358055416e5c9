"""The layers of Fast R-CNN, Faster R-CNN, R-FCN and Mask R-CNN."""
