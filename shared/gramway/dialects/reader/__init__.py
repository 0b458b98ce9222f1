"""Read what a model writes in its dialect, and write it as JSON."""
