# The teacher for zh-ner.yaml: Universal NER's Chinese GSD, in simplified script.
task: ner
train_file: $DATA/uner-gsd/train.iob2
validation_file: $DATA/uner-gsd/dev.iob2
output_dir: runs/zh-ner-teacher
num_train_epochs: 2
per_device_train_batch_size: 8
learning_rate: 6.0e-5
