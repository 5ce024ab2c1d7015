"""Weighted bilinear reads: RoI Align and its kin, and pasting masks."""
