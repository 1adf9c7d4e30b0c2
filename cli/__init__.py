"""The `lebert` command: parsing and printing only."""
