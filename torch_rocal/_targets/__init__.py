"""Boxes, masks and keypoints, which move with their images."""
