# Weibo NER (Peng and Dredze 2015; He and Sun 2017), in character columns.
task: ner
train_file: $DATA/weibo/train.char.bmes
validation_file: $DATA/weibo/dev.char.bmes
test_file: $DATA/weibo/test.char.bmes
output_dir: runs/weibo
