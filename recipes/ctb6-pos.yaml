# Chinese Treebank 6 POS tags, in word_TAG lines.
task: pos
train_file: $DATA/ctb6/train.txt
validation_file: $DATA/ctb6/dev.txt
test_file: $DATA/ctb6/test.txt
output_dir: runs/ctb6-pos
