"""R-FCN's poolers."""
