"""The annotation loop: selects texts to label, writes them for annotation tools, and checks the labels."""
