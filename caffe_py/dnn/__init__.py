"""cv2.dnn."""
