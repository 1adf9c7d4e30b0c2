# UD Chinese GSD 1.4 with its UPOS tags, in simplified script as in the paper.
task: pos
train_file: $DATA/ud-gsd/zh-ud-train.conllu
validation_file: $DATA/ud-gsd/zh-ud-dev.conllu
test_file: $DATA/ud-gsd/zh-ud-test.conllu
tagset: upos
simplify: true
output_dir: runs/ud1
num_train_epochs: 3
per_device_train_batch_size: 16
learning_rate: 8.0e-5
adversarial_shift: 0.3
