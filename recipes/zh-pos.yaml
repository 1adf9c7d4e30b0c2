# The built-in model zh-pos. Run zh-pos-teacher.yaml first; scripts/build-model runs both.
task: pos
train_file: $DATA/ud-gsd/zh-ud-train.conllu
validation_file: $DATA/ud-gsd/zh-ud-dev.conllu
test_file: $DATA/ud-gsd/zh-ud-test.conllu
rename_labels: [CONJ=CCONJ]
teacher: runs/zh-pos-teacher
output_dir: runs/zh-pos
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
  - "UD Chinese GSD, release 1.4 (Shen and McDonald). That release says CC BY-NC-SA 4.0; its makers changed the annotations' licence to CC BY-SA 4.0 in 2019."
  - "Raw text, labelled by the teacher: CMRC 2018 (Cui et al. 2019, CC BY-SA 4.0) and the sentences of Mozilla Common Voice (CC0)."
  - "The teacher, a fine-tuned google-bert/bert-base-chinese (Apache 2.0)."
limitations:
  - "Nearly all training text is from Wikipedia. F1 is lower on news, social media and specialist text."
  - "GSD's words are short: it splits off suffixes, as in 博物/馆, and splits long names into their parts."
  - "The tags follow release 1.4's guidelines, with CONJ renamed to CCONJ. They include neither SCONJ nor INTJ."
