"""The operators in plain NumPy loops, written from their definitions. Channels are last."""
