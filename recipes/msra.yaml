# MSRA NER (Levow 2006), in character columns. It has no dev split, so one is held out.
task: ner
train_file: $DATA/msra/train.bio.gz
test_file: $DATA/msra/test.bio.gz
output_dir: runs/msra
num_train_epochs: 2
