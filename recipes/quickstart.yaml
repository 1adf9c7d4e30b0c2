# The README's demonstration: three BERT layers on 297 model-labelled sentences.
train_file: examples/train.bio
validation_file: examples/dev.bio
num_hidden_layers: 3
num_train_epochs: 6
output_dir: runs/quickstart
overwrite_output_dir: true
