"""The proposal stages, which are composed of the other families."""
