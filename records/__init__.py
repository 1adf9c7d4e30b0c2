"""Streaming input and output of `lebert tag`."""
