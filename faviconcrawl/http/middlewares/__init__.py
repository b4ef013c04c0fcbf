"""Each middleware wraps a `send` function. `Session` lists them in order."""
