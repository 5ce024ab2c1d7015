"""Assignment: matching boxes with the truth, and sampling them."""
