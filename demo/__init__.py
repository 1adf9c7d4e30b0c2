"""The interactive demo page. Requires the `demo` extra."""
