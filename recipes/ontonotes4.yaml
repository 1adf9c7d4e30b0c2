# OntoNotes 4 NER, in character columns.
task: ner
train_file: $DATA/ontonotes4/train.char.bmes
validation_file: $DATA/ontonotes4/dev.char.bmes
test_file: $DATA/ontonotes4/test.char.bmes
output_dir: runs/ontonotes4
