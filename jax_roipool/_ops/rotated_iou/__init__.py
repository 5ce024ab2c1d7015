"""The IoU and NMS of rotated boxes."""
