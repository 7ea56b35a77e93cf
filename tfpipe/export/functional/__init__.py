"""Rebuilds part of a graph as a functional Keras model, from Keras's own layers and operations."""
