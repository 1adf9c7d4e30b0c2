# The built-in model zh-ner. Run zh-ner-teacher.yaml first; scripts/build-model runs both.
task: ner
train_file: $DATA/uner-gsd/train.iob2
validation_file: $DATA/uner-gsd/dev.iob2
test_file: $DATA/uner-gsd/test.iob2
teacher: runs/zh-ner-teacher
output_dir: runs/zh-ner
simplify: true
raw_text: [$DATA/raw/common-voice.txt.gz, $DATA/raw/cmrc2018.txt.gz]
quantize_teacher: true
encoder_type: conv
embed_training_words: true
num_train_epochs: 10
per_device_train_batch_size: 96
learning_rate: 6.0e-3
adapter_learning_rate: 6.0e-3
head_learning_rate: 6.0e-3
warmup_steps: 0.03
license: cc-by-sa-4.0
credits:
  - "Universal NER's Chinese GSDSimp (Mayhew et al. 2024, CC BY-SA 4.0), which annotates the sentences of UD Chinese GSD (Shen and McDonald)."
  - "Raw text, labelled by the teacher: CMRC 2018 (Cui et al. 2019, CC BY-SA 4.0) and the sentences of Mozilla Common Voice (CC0)."
  - "The teacher, a fine-tuned google-bert/bert-base-chinese (Apache 2.0)."
limitations:
  - "Nearly all training text is from Wikipedia. F1 is lower on news, social media and specialist text."
  - "It finds only names of people, locations and organizations, with the boundaries of Universal NER's guidelines."
