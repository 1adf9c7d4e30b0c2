# CLUENER 2020, in its JSON lines. Its test split has no public labels.
task: ner
train_file: $DATA/cluener/train.json
validation_file: $DATA/cluener/dev.json
output_dir: runs/cluener
num_train_epochs: 2
