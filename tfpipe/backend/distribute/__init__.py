"""Training on several replicas, with the result that one device would give."""
