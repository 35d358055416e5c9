"""The layers of YOLOv2."""
