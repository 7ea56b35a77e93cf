"""A train stage: the step, the in-graph loop around it, and the trainer that calls that."""
