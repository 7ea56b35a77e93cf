"""The train stage, whether it takes steps or SciPy runs it to convergence."""
