"""`lebert score` and `lebert evaluate`."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from factories import DEV_FILE, TRAIN_FILE
from seqeval.metrics import classification_report
from seqeval.scheme import BILOU, IOB2, IOBES

from lebert.cli.main import main
from lebert.corpora import load_corpus

PAIRED_COLUMNS = "王 B-PER B-PER\n芳 I-PER I-PER\n在 O O\n北 B-地名 I-地名\n京 I-地名 I-地名\n\n好 O B-PER\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command in a temporary directory, after writing each keyword argument to a file of that name."""
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, content in files.items():
            Path(name).write_text(content, encoding="utf-8")
        main(command.split())
        return capsys.readouterr().out

    return run


def test_conlleval_sample(run_command, shared):
    directory = shared / "samples/conlleval"
    metrics = json.loads(run_command(f"score {directory / 'output.txt'} --json"))
    expected = (directory / "result.txt").read_text()
    assert "{gold} phrases; found: {predicted} phrases; correct: {correct}.".format(**metrics) in expected
    rows = re.findall(r"(?:(\w+): )?precision: +(\S+)%; recall: +(\S+)%; FB1: +(\S+)", expected)
    assert len(rows) == 7
    for label, *percentages in rows:
        group = metrics["labels"][label] if label else metrics
        assert [f"{100 * group[name]:.2f}" for name in ("precision", "recall", "f1")] == percentages


@pytest.mark.parametrize("two_files", [False, True])
@pytest.mark.parametrize(
    ("prefixes", "scheme"), [("BIIB", None), ("BIES", None), ("BIIB", IOB2), ("BIES", IOBES), ("BILU", BILOU)]
)
def test_metrics_match_seqeval(run_command, prefixes, scheme, two_files):
    rng = random.Random(0)
    begin, inside, end, single = prefixes

    def sample_chunk():
        label = rng.choice(["PER", "LOC"])
        return [f"{p}-{label}" for p in rng.choice([single, begin + end, begin + inside + end, ""])] or ["O"]

    def add_noise(sentences, probability):
        tags = ["O", *(f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "LOC"))]
        return [[rng.choice(tags) if rng.random() < probability else tag for tag in tags_] for tags_ in sentences]

    def format_columns(*systems):
        blocks = (zip(*sentences, strict=True) for sentences in zip(*systems, strict=True))
        return "\n".join("".join(f"字 {' '.join(row)}\n" for row in block) for block in blocks)

    gold = add_noise([sum((sample_chunk() for _ in range(rng.randint(1, 6))), []) for _ in range(150)], 0.05)
    predicted = add_noise(gold, 0.25)
    command = f"score {'gold predicted' if two_files else 'both'} --json {'--strict' if scheme else ''}"
    files = {
        "gold": format_columns(gold),
        "predicted": format_columns(predicted),
        "both": format_columns(gold, predicted),
    }
    metrics = json.loads(run_command(command, **files))
    mode = {"mode": "strict", "scheme": scheme} if scheme else {}
    expected = classification_report(gold, predicted, output_dict=True, **mode)
    for name, group in {**metrics["labels"], "micro avg": metrics}.items():
        assert [group[key] for key in ("precision", "recall", "f1", "gold")] == pytest.approx(
            [*expected[name].values()]
        )


def test_table_names_its_mode_and_aligns_wide_labels(run_command):
    assert run_command("score both", both=PAIRED_COLUMNS).splitlines()[:6] == [
        "both: ner, 2 sentences, lenient (spans with an illegal tag sequence count)",
        "",
        "label    precision  recall      F1  gold  predicted  correct",
        "PER          50.00  100.00   66.67     1          2        1",
        "地名        100.00  100.00  100.00     1          1        1",
        "overall      66.67  100.00   80.00     2          3        2",
    ]
    assert re.search(r", strict \(.*overall +50.00 +50.00 +50.00", run_command("score both --strict"), re.DOTALL)


def test_segmentation_with_a_baseline_and_a_training_file(run_command):
    spans = [{"start": 0, "end": 2, "label": "WORD"}]
    files = {
        "gold": "我们/r 喜欢/v iPhone/n\n好/a\n",
        "predicted": "我们 喜欢 i Phone\n好\n",
        "gaps": json.dumps({"text": "我们喜欢iPhone", "spans": spans}) + "\n" + json.dumps({"text": "好", "spans": []}),
        "train": "他们/r 喜欢/v 猫/n\n",
    }
    metrics = json.loads(
        run_command("score gold predicted --task cws --baseline gaps --train_file train --json", **files)
    )
    assert (metrics["f1"], metrics["baseline"]["f1"]) == (6 / 9, 2 / 5)
    assert metrics["unseen"] == {"recall": 2 / 3, "gold": 3, "correct": 2}
    assert metrics["comparison"]["error_reduction"] == pytest.approx(4 / 9)


def test_one_pos_file_scores_as_pos_or_as_segmentation(run_command):
    assert json.loads(run_command("score both --json", both="我们 PN PN\n喜欢 VV NN\n"))["f1"] == 0.5
    assert json.loads(run_command("score both --json --task cws"))["f1"] == 1


def test_disjoint_labels_log_warning(run_command, caplog):
    run_command("score both", both="王 S-PER S-NAME\n在 O O\n")
    assert "(such as 'PER') and the system's (such as 'NAME') have none in common" in caplog.text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score both other", "other: sentence 2 has '坏' where the gold has '好'"),
        ("score both --baseline other", "other: sentence 2"),
        ("score both --baseline both --baseline both", "1 expected, 2 given"),
        ("score both --resamples 0", "resamples must be from 1"),
        ("score both --task cws", "incompatible with --task cws"),
        ("score --report other both", "would overwrite"),
        ("score both --report absent/page.html", "existing directory"),
        ("evaluate no-model absent", "absent: no such file"),
    ],
)
def test_invalid_input_exits_with_one_line(run_command, command, message):
    with pytest.raises(SystemExit, match=message):
        run_command(command, both=PAIRED_COLUMNS, other=PAIRED_COLUMNS.replace("好", "坏"))


def test_score_runs_without_torch(tmp_path):
    (tmp_path / "both").write_text(PAIRED_COLUMNS, encoding="utf-8")
    code = "import sys; from lebert.cli.main import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "score", "both", "--report", "page.html"], cwd=tmp_path, check=True)
    assert (tmp_path / "page.html").is_file()


def test_evaluate_equals_tag_then_score(run_command, trained, caplog):
    texts = "\n".join(load_corpus(DEV_FILE).examples["text"])
    tagged = run_command(f"tag {trained} texts", texts=texts)
    options = f"--json --train_file {TRAIN_FILE}"
    scored = json.loads(run_command(f"score {DEV_FILE} tagged {options}", tagged=tagged))
    lines = run_command(f"evaluate {trained} {DEV_FILE} pets {options} --report page.html", pets="猫 B-PET\n叫 O\n")
    first, second = map(json.loads, lines.splitlines())
    assert first == scored
    assert first["correct"] > 0
    assert (second["file"], second["gold"], second["recall"]) == ("pets", 1, 0)
    assert "pets: the model lacks the labels ['PET']" in caplog.text


def test_report_is_written_when_stdout_pipe_is_closed(tmp_path):
    (tmp_path / "both").write_text(PAIRED_COLUMNS, encoding="utf-8")
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-c", "from lebert.cli.main import main; main()", "score", "both", "--report", "x.html"]
    process = subprocess.run(command, cwd=tmp_path, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert "Traceback" not in process.stderr
    assert "80.00" in (tmp_path / "x.html").read_text(encoding="utf-8")


def test_overlap_with_the_training_file_is_reported(run_command, caplog):
    files = {"both": PAIRED_COLUMNS, "train": '{"text": "王芳 在北京", "spans": []}\n{"text": "好的", "spans": []}'}
    assert json.loads(run_command("score both --train_file train --json", **files))["train_overlap"] == 1
    assert "both: 1 of 2 texts are also in the training data" in caplog.text
