"""Maxima and sums over cells."""
