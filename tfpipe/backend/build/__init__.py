"""From a plan to a built model."""
