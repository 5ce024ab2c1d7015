"""Caffe2's RoIScorePool."""
