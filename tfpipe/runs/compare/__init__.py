"""What sets runs apart: their specs, and their results."""
