"""Every use of a private part of Keras or TensorFlow, and every patch of either."""
