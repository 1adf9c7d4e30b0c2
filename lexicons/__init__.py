"""Word lists and vector files, turned into a lexicon."""
