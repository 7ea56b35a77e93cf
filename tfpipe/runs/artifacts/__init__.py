"""The files that stages write."""
