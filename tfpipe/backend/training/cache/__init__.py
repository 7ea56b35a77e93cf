"""The feature cache: loop-invariant nodes, computed once for each example."""
