"""Runs SciPy's methods on a graph. SciPy itself is imported only when one of them starts."""
