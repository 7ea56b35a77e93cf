"""Every use of a private part of Keras or TensorFlow, and every patch of either.

A patch of a module or a class is a context manager, so it ends with the call that needs it.
"""
