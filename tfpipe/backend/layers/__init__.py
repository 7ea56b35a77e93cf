"""Makes Keras's layers and other objects from their configs."""
