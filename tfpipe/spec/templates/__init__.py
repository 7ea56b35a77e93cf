"""Applies `extends`, `--set`, params and blocks to a tree."""
