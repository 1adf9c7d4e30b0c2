# Chinese Treebank 6 segmentation, from the word_TAG lines of ctb6-pos.yaml or words between spaces.
task: cws
train_file: $DATA/ctb6/train.txt
validation_file: $DATA/ctb6/dev.txt
test_file: $DATA/ctb6/test.txt
output_dir: runs/ctb6-cws
