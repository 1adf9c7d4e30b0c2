# Resume NER (Zhang and Yang 2018), in character columns.
task: ner
train_file: $DATA/resume/train.char.bmes
validation_file: $DATA/resume/dev.char.bmes
test_file: $DATA/resume/test.char.bmes
output_dir: runs/resume
num_train_epochs: 3
per_device_train_batch_size: 16
learning_rate: 8.0e-5
adversarial_shift: 0.3
