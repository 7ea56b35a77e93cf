"""When a step is compiled with XLA, and what keeps its results those of the plain path."""
