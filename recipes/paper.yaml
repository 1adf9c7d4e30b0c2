# The paper's model and settings. Give it after a corpus's recipe, with --word_vectors FILE.
# For MSRA, the paper also has --per_device_train_batch_size 20.
adapter_type: plain
classifier_dropout: 0.5
learning_rate: 1.0e-5
adapter_learning_rate: 1.0e-4
head_learning_rate: 1.0e-4
weight_decay: 0
num_train_epochs: 20
per_device_train_batch_size: 4
max_seq_length: 256
adversarial_shift: 0
