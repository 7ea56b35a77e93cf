"""The stage cache: what decides a result, and where an equal one is found."""
