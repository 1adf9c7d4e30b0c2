"""Training from a term list, from partial labels, from several files, and with --keep_labels."""

import gzip
import itertools
import json
from random import Random

import pytest
import torch
from factories import DEV_FILE, TRAIN_FILE, load_weights, make_model, make_tokenizer, triples

from lebert import LEBertPipeline
from lebert.corpora import load_corpus
from lebert.files_lebert import InputError
from lebert.lexicon_lebert import UserDictionary, UserEntry
from lebert.training.arguments import DataArguments, parse_arguments
from lebert.training.calibration import SPAN_BIASES, select_span_bias
from lebert.training.data import load_splits
from lebert.training.dataset import TrainingSample
from lebert.training.partial_labels import HARD_PENALTY, PartialDataset, PartialExample, PartialLabelTrainer
from lebert.training.raw_text import read_raw_text
from lebert.training.term_matching import MatchedText, TermMatch, find_term_matches, select_sentences

# A drug's name has three random letters, so only its context identifies an unlisted one.
NAMES = ["".join(letters) for letters in Random(0).sample(list(itertools.product("abcdefghij", repeat=3)), 500)]
LISTED, UNLISTED, UNSEEN = NAMES[:200], NAMES[200:450], NAMES[450:]
LEARNING_FLAGS = ("--learning_rate", 3e-3, "--adapter_learning_rate", 3e-3, "--max_steps", 50)


def make_example(name, decoy):
    """`decoy` looks like a name, in a context where it is none."""
    return {"text": f"甲甲{name}乙乙，丙丙{decoy}丁丁", "spans": [{"start": 2, "end": 5, "label": "MED"}]}


def make_examples(names):
    random = Random(1)
    return [make_example(name, "".join(random.choices("klmnopqrst", k=3))) for name in names]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_examples(path, examples):
    return write_lines(path, (json.dumps(example, ensure_ascii=False) for example in examples))


def read_results(directory):
    return json.loads((directory / "all_results.json").read_text())


def compute_exact_match_ratio(directory, examples):
    results = LEBertPipeline.from_pretrained(directory)([example["text"] for example in examples])
    expected = ([(span["start"], span["end"], span["label"]) for span in example["spans"]] for example in examples)
    return sum(triples(spans) == each for spans, each in zip(results, expected, strict=True)) / len(examples)


@pytest.fixture
def raw_text(tmp_path):
    return write_lines(tmp_path / "raw.txt", (example["text"] for example in make_examples(LISTED + UNLISTED)))


@pytest.fixture
def list_flags(tmp_path, raw_text):
    return "--lexicon", write_lines(tmp_path / "drugs.txt", LISTED), "--lexicon_label", "MED", "--raw_text", raw_text


def test_term_list_model_finds_unlisted_names_and_can_be_distilled(train, list_flags, raw_text):
    teacher = train(*LEARNING_FLAGS, data=list_flags)
    assert compute_exact_match_ratio(teacher, make_examples(UNSEEN)) > 0.9
    results, card = read_results(teacher), (teacher / "README.md").read_text(encoding="utf-8")
    assert results["eval_held_out_recall"] > 0.9 and results["eval_samples"] == 20
    assert not [name for name in results if "f1" in name or "precision" in name] and "F1" not in card
    assert "`drugs.txt`: 200 words" in card

    flags = ("--teacher", teacher, "--raw_text", raw_text)
    student = train("--encoder_type", "conv", "--hidden_size", 32, "--max_steps", 40, data=flags, name="compact")
    assert compute_exact_match_ratio(student, make_examples(UNSEEN)) > 0.9
    assert read_results(student)["eval_teacher_agreement"] > 0.9 and "eval_f1" not in read_results(student)
    assert "eval_teacher_agreement" in read_results(train("--num_hidden_layers", 1, data=flags, name="shallow"))


def test_validation_file_calibrates_the_saved_weights(train, list_flags, tmp_path):
    examples = make_examples(UNSEEN)
    flags = ("--validation_file", write_examples(tmp_path / "dev.jsonl", examples), "--max_steps", 10)
    directory = train(*LEARNING_FLAGS, *flags, data=list_flags)
    results, (checkpoint,) = read_results(directory), directory.glob("checkpoint-*")
    saved, uncalibrated = (load_weights(path)["emitter.bias"] for path in (directory, checkpoint))
    assert results["span_bias"] != 0
    assert (saved - uncalibrated).tolist() == pytest.approx([0, results["span_bias"]] * 2 + [0] * 4, abs=1e-5)
    assert results["eval_f1"] == json.loads((checkpoint / "trainer_state.json").read_text())["best_metric"]
    assert compute_exact_match_ratio(directory, examples) > compute_exact_match_ratio(checkpoint, examples)


def test_default_epoch_count_reaches_the_term_list_step_target(train, list_flags, monkeypatch):
    monkeypatch.setattr("lebert.training.supervision.TERM_LIST_SCHEDULE", (1, 30))
    results = read_results(train("--max_steps", -1, data=list_flags))
    assert (results["train_samples"], results["epoch"]) == (207, 2)  # 26 steps in each epoch


def test_resumed_term_list_run_equals_uninterrupted_run(train, list_flags):
    flags = ("--max_steps", 4, "--save_steps", 2, "--save_total_limit", 2)
    first = train(*flags, data=list_flags)
    second = train(*flags, "--resume_from_checkpoint", first / "checkpoint-2", data=list_flags, name="resumed")
    torch.testing.assert_close(*(load_weights(path) for path in (first, second)))


@pytest.mark.parametrize(
    "has_raw_text, expected", [(True, ["LOC", "MED", "ORG", "PER"]), (False, ["LOC", "ORG", "PER"])]
)
def test_list_label_is_an_output_label_only_with_raw_text(train, raw_text, tmp_path, has_raw_text, expected):
    rows = ["word,label", *(f"{name},MED" for name in LISTED), "美国,loc", "jjjj,med"]
    flags = ["--lexicon", write_lines(tmp_path / "terms.csv", rows), *(["--raw_text", raw_text] * has_raw_text)]
    tagger = LEBertPipeline.from_pretrained(train(*flags))
    assert tagger.model.config.span_labels == expected
    assert ("MED" in tagger.tokenizer.lexicon.classes) != has_raw_text


def test_partial_labels_recover_unmarked_spans(train, tmp_path):
    examples = [
        each | {"spans": each["spans"] * (index % 4 == 0)} for index, each in enumerate(make_examples(NAMES[:450]))
    ]
    data = ("--train_file", write_examples(tmp_path / "partial.jsonl", examples))
    directory = train(*LEARNING_FLAGS, "--partial_labels", data=data)
    assert compute_exact_match_ratio(directory, make_examples(UNSEEN)) > 0.9
    assert "eval_f1" not in read_results(directory)
    assert compute_exact_match_ratio(train(*LEARNING_FLAGS, data=data, name="naive"), make_examples(UNSEEN)) < 0.5


def test_several_train_files_are_concatenated(train, tmp_path):
    drugs = write_examples(tmp_path / "drugs.jsonl", make_examples(UNSEEN))
    config = json.loads((train("--train_file", TRAIN_FILE, drugs) / "config.json").read_text())
    assert {"B-MED", "B-PER"} <= set(config["label2id"])
    assert config["provenance"]["data"] == "train.bio, drugs.jsonl"
    assert config["provenance"]["num_sentences"] == len(load_corpus(TRAIN_FILE).examples) + len(UNSEEN)


@pytest.mark.parametrize("source", ["file", "term list"])
def test_keep_labels_adds_a_label_and_keeps_the_old_ones(train, trained, tagger, tmp_path, source):
    old_texts, examples = list(load_corpus(TRAIN_FILE).examples["text"]), make_examples(NAMES[:300])
    examples = [each | {"text": each["text"] + text} for each, text in zip(examples, itertools.cycle(old_texts))]
    data = ("--train_file", write_examples(tmp_path / "drugs.jsonl", examples))
    if source == "term list":
        raw_text = write_lines(tmp_path / "raw.txt", (example["text"] for example in examples))
        data = ("--lexicon", write_lines(tmp_path / "d.txt", LISTED), "--lexicon_label", "MED", "--raw_text", raw_text)
    flags = ("--model_name_or_path", trained, "--keep_labels", "--head_learning_rate", 0.01)
    directory = train(*LEARNING_FLAGS, *flags, data=data)
    new_tagger, texts = LEBertPipeline.from_pretrained(directory), [each["text"] for each in examples[200:]]
    before, after = (
        {(i, *s) for i, spans in enumerate(t(texts)) for s in triples(spans)} for t in (tagger, new_tagger)
    )
    old_spans = {span for span in before if span[1] >= 15}
    assert len(old_spans & after) > 0.85 * len(old_spans) > 50
    assert sum(span[1:] == (2, 5, "MED") for span in after) > 75  # of 100; the base model mislabels some unlisted ones
    if source == "file":  # the old labels are not false positives in a file that never labels them
        assert read_results(directory)["eval_precision"] > 0.9


@pytest.mark.parametrize(
    "terms, text, flags, message",
    [
        (LISTED, None, [], "0 of the 200 entries have a label; give one with --lexicon_label"),
        (UNSEEN + LISTED[:2], None, ["--lexicon_label", "MED"], "only 2 of the 52 terms occur in the 450 sentences"),
        (LISTED, [" ", ""], ["--lexicon_label", "MED"], "other.txt: the file is empty: it has 0 lines of text"),
        (LISTED, ["，".join(LISTED[:20])], ["--lexicon_label", "MED"], "all matches are in the 1 held-out sentences"),
        (["word,label", "abc,MED"], None, ["--lexicon_label", "MED"], "all 1 in --lexicon have one"),
        (LISTED, None, ["--task", "cws"], "requires --task ner"),
        (LISTED, None, ["--r_drop", 1], "incompatible with R-Drop"),
        (LISTED, None, ["--partial_labels"], "--partial_labels requires --train_file"),
        (LISTED, None, ["--keep_labels"], "--keep_labels requires a trained entity model"),
        (LISTED, None, ["--lexicon_label", "MED", "--save_strategy", "best"], "requires a --validation_file"),
        (LISTED, None, ["--lexicon_label", "MED", "--lr_scheduler_type", "greedy"], "greedy requires a --validation"),
    ],
)
def test_bad_input_is_refused_before_training(train, raw_text, tmp_path, terms, text, flags, message):
    raw_text = raw_text if text is None else write_lines(tmp_path / "other.txt", text)
    with pytest.raises(InputError, match=message):
        train(*flags, data=("--lexicon", write_lines(tmp_path / "terms.csv", terms), "--raw_text", raw_text))
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "美国人民\r\n\r\n北京的公司\r\n".encode("gb18030")),
        ("a.txt.gz", gzip.compress("美国人民\n北京的公司".encode())),
        ("a.csv", "id,text\n1,美国人民\n2,北京的公司\n".encode("utf-8-sig")),
        ("a.jsonl", json.dumps({"id": 1, "text": "美国人民\n北京的公司"}).encode()),
    ],
    ids=["gb18030", "gzip", "csv", "jsonl"],
)
def test_raw_text_formats_give_the_same_lines(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    args = DataArguments(raw_text=[str(tmp_path / name)])
    assert read_raw_text(args, load_splits(args, 0)) == ["美国人民", "北京的公司"]


def test_raw_text_that_is_all_dev_text_is_refused(train, list_flags, tmp_path):
    raw_text = write_lines(tmp_path / "dev.txt", load_corpus(DEV_FILE).examples["text"][:3])
    with pytest.raises(InputError, match="all 3 lines of --raw_text hold dev or test sentences"):
        train("--raw_text", raw_text, "--validation_file", DEV_FILE, data=list_flags)


def test_matches_equal_a_naive_scan():
    lexicon, random = make_tokenizer().lexicon, Random(0)
    words = ["美国", "国人", "人", "民北京", "北", "人民"]
    terms = UserDictionary().with_entries((word, UserEntry("list", "MED", False)) for word in words)
    texts = ["".join(random.choices("美国人民北京", k=random.randint(1, 12))) for _ in range(500)]
    for text, (_, matches) in zip(texts, find_term_matches(texts, terms, lexicon), strict=True):
        spans, longest = list(itertools.combinations(range(len(text) + 1), 2)), []
        for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
            if text[start:end] in words and all(end <= a or b <= start for a, b in longest):
                longest.append((start, end))
        known = [(a, b) for a, b in spans if text[a:b] in lexicon.words]
        expected = [(s, e) for s, e in longest if not any(a <= s and e <= b and b - a > e - s for a, b in known)]
        assert matches == [(start, end, text[start:end]) for start, end in sorted(expected)]


def test_sentence_selection_keeps_rare_terms_and_limits_the_rest(monkeypatch):
    monkeypatch.setattr("lebert.training.term_matching.MIN_MATCHED_SENTENCES", 40)
    terms = ["frequent"] * 500 + [f"rare{index}" for index in range(30)] + [None] * 500
    sentences = [MatchedText(str(term), [TermMatch(0, 1, term)] if term else []) for term in terms]
    texts = [sentence.text for sentence in select_sentences(sentences, Random(0))]
    assert (len(set(texts)), texts.count("frequent"), texts.count("None")) == (32, 10, 6)


def test_span_bias_ignores_an_outlier_and_prefers_zero():
    scores = [1 - abs(bias - 2) / 20 for bias in SPAN_BIASES]
    scores[3] = 1.05
    assert (select_span_bias(scores), select_span_bias([0.0] * len(SPAN_BIASES))) == (2, 0)


def build_loss_inputs(tmp_path, partial):
    model, tokenizer = make_model(["A", "B"], accepts_hints=False), make_tokenizer()
    tokenizer.pair_with(model.config)
    model.config.label2id = {tag: index for index, tag in model.config.id2label.items()}
    dataset = PartialDataset([partial], tokenizer, model.config, 0)
    trainer = PartialLabelTrainer(model, tokenizer, parse_arguments(["--output_dir", str(tmp_path)])[2], dataset, [])
    for module in model.train().modules():
        module.training = module is model  # returns the emissions, without dropout
    return trainer, dataset.collate([TrainingSample(0, False, 0)])


def test_partial_loss_with_hard_penalties_is_the_crf_loss(tmp_path):
    example = {"text": "美国 人民", "spans": [{"start": 0, "end": 2, "label": "B"}]}
    partial = PartialExample(example, [HARD_PENALTY], dict.fromkeys("AB", HARD_PENALTY))
    trainer, inputs = build_loss_inputs(tmp_path, partial)
    loss = trainer.compute_loss(trainer.model, inputs, torch.tensor(5))
    del inputs["penalties"]
    assert loss.item() == pytest.approx(trainer.model(**inputs).loss.item(), rel=1e-4)


def add_span_ends(tags):
    return [(tag, following[0] != "I") for tag, following in itertools.pairwise([*tags, "O"])]


def test_partial_loss_equals_enumeration(tmp_path):
    example = {"text": "美国人民", "spans": [{"start": 1, "end": 3, "label": "A"}]}
    trainer, inputs = build_loss_inputs(tmp_path, PartialExample(example, [1.5], {"B": 0.0}))
    loss = trainer.compute_loss(trainer.model, inputs, torch.tensor(1))
    penalties, tags, expectation = inputs.pop("penalties"), trainer.model.config.label2id, 0
    assert penalties[1:3].eq(1.5).all() and penalties[[0, 3], 1].gt(0).all() and penalties[[0, 3], 2].eq(0).all()
    for path in itertools.product(tags, repeat=4):
        if all(tag[0] != "I" or previous[1:] == tag[1:] for previous, tag in itertools.pairwise(("O", *path))):
            labels = torch.tensor([[-100, *map(tags.get, path), -100]])
            log_probability = -4 * trainer.model(**inputs | {"labels": labels}).loss
            pairs = enumerate(zip(add_span_ends(path), add_span_ends(["O", "B-A", "I-A", "O"]), strict=True))
            penalty = sum(penalties[i, "OAB".index(path[i][-1])] for i, (state, marked) in pairs if state != marked)
            expectation += (log_probability - penalty).exp()
    assert loss.item() == pytest.approx(-expectation.log().item(), rel=1e-3)
