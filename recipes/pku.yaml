# PKU segmentation (the 2005 bakeoff), words between spaces. It has no dev split, so one is held out.
task: cws
train_file: $DATA/icwb2-data/training/pku_training.utf8
test_file: $DATA/icwb2-data/gold/pku_test_gold.utf8
output_dir: runs/pku
