"""The components of `train.py`: arguments, data, model construction, the trainer and the output directory."""
