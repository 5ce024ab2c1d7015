"""Soft-NMS."""
