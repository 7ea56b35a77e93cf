"""Where models come from. A source gives a `Model`, and a way to run the original."""
