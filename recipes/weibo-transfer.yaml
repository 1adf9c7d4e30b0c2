# Follows weibo.yaml. It starts from the model of msra.yaml, and so uses more labelled data than the paper.
# To start from the model of cluener.yaml, add --model_name_or_path runs/cluener.
model_name_or_path: runs/msra
output_dir: runs/weibo-transfer
