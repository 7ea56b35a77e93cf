"""The built model, and the values that flow through it."""
