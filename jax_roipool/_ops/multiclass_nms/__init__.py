"""NMS within each class of a table of scores."""
