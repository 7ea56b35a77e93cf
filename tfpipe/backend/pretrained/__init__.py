"""Opens models and weights that were saved elsewhere."""
