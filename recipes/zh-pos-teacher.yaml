# The teacher for zh-pos.yaml: UD Chinese GSD 1.4, with today's UPOS names.
task: pos
train_file: $DATA/ud-gsd/zh-ud-train.conllu
validation_file: $DATA/ud-gsd/zh-ud-dev.conllu
simplify: true
rename_labels: [CONJ=CCONJ]
output_dir: runs/zh-pos-teacher
num_train_epochs: 2
per_device_train_batch_size: 8
learning_rate: 6.0e-5
