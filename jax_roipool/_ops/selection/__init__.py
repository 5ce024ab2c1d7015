"""Ranking, then suppression: every kind of NMS."""
