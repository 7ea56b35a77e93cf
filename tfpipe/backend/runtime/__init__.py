"""What holds for a whole process or run: start-up, settings, plugins, errors and the RNG."""

# The packages that TensorFlow and Keras are started without. Only the command names any.
hidden_at_import: frozenset[str] = frozenset()
