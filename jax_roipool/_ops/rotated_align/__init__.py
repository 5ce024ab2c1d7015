"""RoI Align of rotated boxes."""
