"""YAML text to a tree in which every value knows its place, and back."""
