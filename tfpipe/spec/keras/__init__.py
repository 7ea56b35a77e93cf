"""What is known of Keras's classes and functions without importing Keras."""
