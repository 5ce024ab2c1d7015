"""RoI Align."""
