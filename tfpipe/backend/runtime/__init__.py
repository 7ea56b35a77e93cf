"""What holds for a whole process or run: start-up, settings, plugins, errors and the RNG."""
