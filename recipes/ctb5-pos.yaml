# Chinese Treebank 5 POS tags, in word_TAG lines.
task: pos
train_file: $DATA/ctb5/train.txt
validation_file: $DATA/ctb5/dev.txt
test_file: $DATA/ctb5/test.txt
output_dir: runs/ctb5-pos
