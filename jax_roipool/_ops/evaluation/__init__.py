"""Scoring a detector: overlaps of masks, COCO's matching, and average precision."""
