"""Formulas on boxes: formats, areas, coding, anchors, and upright and rotated IoU."""
