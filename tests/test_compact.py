"""The compact encoder and its distillation."""

import json
from random import Random

import pytest
import torch
from environments import link_distributions, run_python
from factories import DEV_FILE, ROOT, TRAIN_FILE, make_model, make_tokenizer, triples
from transformers import pipeline

from lebert import LEBertPipeline, load_tagger
from lebert.cli.main import main
from lebert.corpora import load_corpus
from lebert.train import main as run_training
from lebert.training import teacher_outputs
from lebert.training.augmentation import SpanReplacer
from lebert.training.pseudo_labels import BaseModel, load_base_model
from lebert.training.teacher_outputs import TeacherEnsemble

TEXTS = ["美国人民在北京", "北京", "", "人", "人民 甲乙丙丁的美国人" * 4]
STUDENT_FLAGS = ["--encoder_type", "conv", "--hidden_size", 32, "--num_hidden_layers", 2]


def read_f1(directory):
    return json.loads((directory / "all_results.json").read_text())["eval_f1"]


@pytest.fixture(scope="module")
def student(trained, tmp_path_factory):
    """Has one labelled sentence, so it learns the rest from the teacher's labels of raw text."""
    directory = tmp_path_factory.mktemp("student")
    (raw_file := directory / "raw.txt").write_text(
        "\n".join(load_corpus(TRAIN_FILE).examples["text"]), encoding="utf-8"
    )
    data = ["--train_file", TRAIN_FILE, "--validation_file", DEV_FILE, "--max_train_samples", 1, "--raw_text", raw_file]
    settings = ["--augmentation_rounds", 1, "--max_steps", 200, "--save_strategy", "no", "--eval_strategy", "no"]
    flags = [
        *STUDENT_FLAGS,
        *data,
        *settings,
        "--teacher",
        trained,
        "--bf16",
        "false",
        "--output_dir",
        directory / "model",
    ]
    run_training(list(map(str, flags)))
    return directory / "model"


@pytest.fixture(scope="module")
def exported(student):
    main(["export", str(student), str(student.with_name("exported"))])
    return student.with_name("exported")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_packed_blocks_equal_pytorchs_convolution_on_each_text(side, requires_grad):
    encoder = make_model(encoder_type="conv", fusion="none", num_hidden_layers=5, initializer_range=0.3).bert
    encoder.requires_grad_(requires_grad)
    batch = make_tokenizer()(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    actual = encoder(batch["input_ids"], batch["attention_mask"]).last_hidden_state
    for ids, mask, states in zip(batch["input_ids"], batch["attention_mask"].bool(), actual, strict=True):
        hidden = encoder.embeddings.word_embeddings(ids[mask])
        for layer, dilation in zip(encoder.encoder["layer"], [1, 1, 2, 4, 8], strict=True):
            weight = layer.convolution.weight.squeeze(2)
            mixed = torch.conv1d(layer.norm(hidden).T, weight, padding="same", dilation=dilation, groups=32).T
            hidden = hidden + layer.down(layer.gate(mixed) * layer.gate(mixed).sigmoid() * layer.up(mixed))
        torch.testing.assert_close(states[mask], encoder.encoder["norm"](hidden), atol=1e-4, rtol=1e-4)


def test_student_learns_labels_and_hints_from_raw_text(student, trained):
    # The dev file has about 100 spans, and the student's F1 varies by 0.08 over seeds.
    assert read_f1(student) > read_f1(trained) - 0.15
    tagger, examples = load_tagger(student), load_corpus(DEV_FILE).examples.to_list()
    gold = [{(span["start"], span["end"], span["label"]) for span in example["spans"]} for example in examples]
    names = {e["text"][span["start"] : span["end"]]: span["label"] for e in examples for span in e["spans"]}
    results = (tagger([example["text"] for example in examples], words=words) for words in ({}, names))
    without, with_hints = (sum(len(g - set(triples(s))) for g, s in zip(gold, each, strict=True)) for each in results)
    assert with_hints < without * 2 / 3


def test_student_reads_both_scripts_alike(student):
    tokenizer = load_tagger(student).tokenizer
    assert tokenizer("美國人") == tokenizer("美国人")


def test_student_loads_as_remote_code_and_its_export_gives_the_same_results(student, exported):
    remote = pipeline("token-classification", model=str(student), trust_remote_code=True)
    texts, words = list(load_corpus(DEV_FILE).examples["text"]), {"上海": "ORG", "公司": None}
    expected, actual = (each([*texts, "", "".join(texts) * 2], words=words) for each in (remote, load_tagger(exported)))
    assert actual == [[s | {"score": pytest.approx(s["score"], abs=1e-4)} for s in spans] for spans in expected]
    assert sum(map(len, actual)) > 50 and "2 convolutional layers" in (student / "README.md").read_text(
        encoding="utf-8"
    )


def test_an_export_runs_with_only_the_documented_packages(exported, tmp_path):
    (tmp_path / "lebert").symlink_to(ROOT)
    path = [tmp_path, link_distributions(tmp_path / "site-packages", "numpy", "onnxruntime", "regex", "safetensors")]
    command = "from lebert.cli.main import main; main()"
    output = run_python("-c", command, "tag", exported, cwd=tmp_path, path=path, stdin="他去了北京。")
    assert [(span["word"], span["label"]) for span in json.loads(output)["spans"]] == [("北京", "LOC")]


def test_training_continues_from_a_compact_model(train, student):
    rates = [flag for name in ("", "head_", "adapter_") for flag in (f"--{name}learning_rate", 0)]
    continued = load_tagger(train("--model_name_or_path", student, *rates))
    assert continued.config.encoder_type == "conv" and continued(TEXTS) == load_tagger(student)(TEXTS)


def test_teacher_runs_once_for_each_shard_across_epochs_runs_and_interruptions(train, trained, tmp_path, monkeypatch):
    written, write_shard = [], TeacherEnsemble._write_shard

    def write_or_interrupt(ensemble, path, texts):
        written.append(path)
        if len(written) == 3:
            raise KeyboardInterrupt
        write_shard(ensemble, path, texts)

    monkeypatch.setattr(teacher_outputs, "SHARD_CHARS", 1000)
    monkeypatch.setattr(TeacherEnsemble, "_write_shard", write_or_interrupt)
    flags = [*STUDENT_FLAGS, "--teacher", trained, "--teacher_cache_dir", tmp_path / "cache", "--max_steps", 12]
    with pytest.raises(KeyboardInterrupt):
        train(*flags)
    first, second = (train(*flags, name=name) / "model.safetensors" for name in ("first", "second"))
    assert len(written) - 1 == len(set(written)) == len(list(tmp_path.glob("cache/*/*.npy"))) > 3
    assert first.read_bytes() == second.read_bytes()


def test_cached_outputs_are_the_ensembles_mean_emissions(tmp_path):
    teachers = [BaseModel(make_model(seed=seed), make_tokenizer()) for seed in (0, 1)]
    ensemble, texts = TeacherEnsemble(teachers, tmp_path, torch.device("cpu"), "float32"), list(filter(None, TEXTS))
    ensemble.add_texts(texts)
    for index, text in enumerate(texts):
        inputs = {
            name: value
            for name, value in teachers[0].tokenizer(text, return_tensors="pt").items()
            if name != "char_types"
        }
        expected = sum(teacher.model.emit(**inputs)[0][1:-1].flatten(1) for teacher in teachers) / 2
        torch.testing.assert_close(torch.tensor(ensemble.outputs[index][:, :16]).float(), expected, atol=0.02, rtol=0)
    alone = TeacherEnsemble(teachers[:1], tmp_path, torch.device("cpu"), "float32").add_texts(texts[:1])
    spans = [tuple(span.values()) for span in alone[0]["spans"]]
    assert spans == triples(LEBertPipeline(*teachers[0])(texts[0]))


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs an x86 CPU")
def test_quantized_teacher_is_close_to_float32_and_has_its_own_cache(trained, tmp_path):
    texts, outputs = list(load_corpus(DEV_FILE).examples["text"]), []
    for precision in ("float32", "int8"):
        teacher = load_base_model(trained, torch.device("cpu"))
        ensemble = TeacherEnsemble([teacher], tmp_path, torch.device("cpu"), precision)
        ensemble.add_texts(texts)
        outputs.append(torch.cat([torch.tensor(ensemble.outputs[index][:, :16]) for index in range(len(texts))]))
    assert 0 < (outputs[0] - outputs[1]).float().abs().mean() < 0.05
    assert len(list(tmp_path.iterdir())) == 2


def test_embedded_words_depend_on_the_training_text_only_on_request(train, trained):
    def get_embedded_words(name, *flags):
        directory = train(*STUDENT_FLAGS, "--teacher", trained, "--num_word_embeddings", 50, *flags, name=name)
        lexicon = json.loads((directory / "lexicon.json").read_bytes())
        return dict(zip(lexicon["words"], lexicon["counts"], strict=True)), lexicon["words"][: lexicon["num_vectors"]]

    counts, words = get_embedded_words("default")
    assert set(words) == set(sorted(counts, key=counts.get)[-50:])
    text = "".join(load_corpus(TRAIN_FILE).examples["text"])
    assert all(word in text for word in get_embedded_words("requested", "--embed_training_words")[1])
    assert not all(word in text for word in words)


def test_replacements_come_from_the_label_or_the_word_class():
    pairs = {"北京": "LOC", "甲乙": "PER"}
    examples = [{"text": f"在{word}了", "spans": [{"start": 1, "end": 3, "label": pairs[word]}]} for word in pairs]
    replacer = SpanReplacer(examples, make_tokenizer().lexicon, "ner")
    texts = [{replacer.replace_spans(example, Random(seed)) for seed in range(50)} for example in examples]
    assert texts == [{"在北京了", "在美国了"}, {"在甲乙了"}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder_type conv", "requires --teacher"),
        ("--hidden_size 8", "--hidden_size requires --encoder_type conv"),
        ("--teacher a --encoder_type conv --hidden_size 0", "1 or more, not 0"),
        ("--teacher a --encoder_type conv --augmentation_rounds 100000", "the limit is 50,000,000"),
        ("--rename_labels CITY=LOC", "OLD is a label of the data, not 'CITY=LOC'"),
    ],
)
def test_invalid_flags_are_refused(train, flags, message):
    with pytest.raises(ValueError, match=message):
        train(*flags.split())


def test_labels_are_renamed(train):
    assert load_tagger(train("--rename_labels", "LOC=GPE", "ORG=GPE")).config.span_labels == ["GPE", "PER"]
