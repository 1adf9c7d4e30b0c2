# Follows weibo.yaml, with several of its models in --teacher. They label CLUENER's text; its own labels are not read.
raw_text: $DATA/cluener/train.json
output_dir: runs/weibo-ensemble
num_hidden_layers: 12
# The student starts as the first teacher, and this loss would penalize any change from it.
hidden_state_weight: 0
num_train_epochs: 2
per_device_train_batch_size: 32
