"""The HTTP inference server. Requires the `serve` extra."""
