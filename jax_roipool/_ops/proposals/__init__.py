"""The proposal stage of torchvision and detectron2."""
