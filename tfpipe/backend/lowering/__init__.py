"""Lowers the graph's nodes to TensorFlow ops, in one forward pass."""
