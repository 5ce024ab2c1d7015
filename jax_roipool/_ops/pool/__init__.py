"""RoI max pooling."""
