"""What a prepared pipeline will do, as plain values, for `plan`, `inspect` and the drawings."""
