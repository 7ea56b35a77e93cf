"""A spec run over a grid or a search: the trials, the processes that run them, and the ranking."""
