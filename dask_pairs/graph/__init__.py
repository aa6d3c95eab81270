"""Kernels for edge lists: node numbers, connected components and the threshold curve."""
