"""Adapters for other libraries. Each module requires the extra of its library."""
