import json
import random
import subprocess
import sys

import pytest

from lebert.cli.main import main


@pytest.fixture
def convert(tmp_path, capsys):
    """Runs the command on a path, or on a string as a file's content."""

    def run(source, *flags):
        if isinstance(source, str):
            (tmp_path / "input").write_bytes(source.encode())
            source = tmp_path / "input"
        main(["convert", str(source), *flags])
        return capsys.readouterr().out

    return run


def generate_corpus(task, seed):
    generator = random.Random(seed)
    labels = {"ner": ["PER", "GPE.NAM", "work of art"], "cws": ["WORD"], "pos": ["NN", ",", "/", '"', "-", "O", "_"]}
    lines = []
    for _ in range(generator.randint(1, 6)):
        text, spans = "", []
        for position in range(generator.randint(2, 6)):
            word = "".join(generator.choices('中文字词#/_,;"{[]OB01a😀\ufeff', k=generator.randint(1, 3)))
            if task != "ner" or position % 2:
                spans.append({"start": len(text), "end": len(text + word), "label": generator.choice(labels[task])})
            text += word + generator.choice(["", "", "", " ", "\u3000", "\u2028"])
        lines.append(json.dumps({"text": text, "spans": spans}) + "\n")
    return "".join(lines)


@pytest.mark.parametrize("task", ["ner", "cws", "pos"])
def test_conversion_is_idempotent(convert, task):
    for seed in range(30):
        source = generate_corpus(task, seed)
        lines = convert(source)
        assert list(map(json.loads, lines.splitlines())) == list(map(json.loads, source.splitlines()))
        assert convert(lines, "--task", task) == lines
        flags = ["--to", "conll", "--scheme", ["bio", "bioes", "bmes", "bilou"][seed % 4]][: 2 if seed % 3 else 4]
        columns = convert(lines, *flags)
        assert convert(columns) == lines
        assert convert(columns, *flags) == columns


def test_output(convert):
    assert convert("周敏 B-PER\n到 O\n") == '{"text": "周敏到", "spans": [{"start": 0, "end": 2, "label": "PER"}]}\n'
    assert convert("周敏 B-PER\n到 O\n", "--to", "conll") == "周\tB-PER\n敏\tI-PER\n到\tO\n\n"
    assert (
        convert("臺北市/ns 好/a\n", "--to", "conll", "--task", "cws", "--simplify") == "台\tB\n北\tM\n市\tE\n好\tS\n\n"
    )


def test_lossy_column_output_warns(convert, caplog):
    source = '{"text": "杭州湾\\n好", "label": [[0, 2, "A"], [0, 3, "B"]]}\n{"text": "", "label": []}'
    assert convert(source, "--to", "conll") == "杭\tB-B\n州\tI-B\n湾\tI-B\n \tO\n好\tO\n\n"
    assert [message.split()[0] for message in caplog.messages] == ["tabs", "overlapping", "empty"]


def test_missing_file_exits_with_one_line(convert, tmp_path):
    with pytest.raises(SystemExit, match="^lebert: error: .*absent: No such file or directory$"):
        convert(tmp_path / "absent")


def test_convert_skips_torch_import_and_logs_to_stderr(tmp_path):
    (tmp_path / "input").write_bytes("周 B-PER\n到 O\n杭 I-LOC\n".encode())
    code = "import sys; from lebert.cli.main import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "convert", str(tmp_path / "input"), "--simplify"]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 0
    assert json.loads(result.stdout)["text"] == "周到杭"
    assert b"input:3: 1 illegal tag sequence" in result.stderr


@pytest.mark.parametrize(
    ("name", "sentence_count", "span_count"),
    [
        ("data/weibo/train.char.bmes", 1350, 1895),
        ("data/weibo/dev.char.bmes", 270, 389),
        ("data/weibo/test.char.bmes", 270, 418),
        ("data/resume/train.char.bmes", 3821, 13440),
        ("data/resume/dev.char.bmes", 463, 1497),
        ("data/resume/test.char.bmes", 477, 1630),
        ("data/ud-gsd/zh-ud-train.conllu", 3997, 98608),
        ("data/ud-gsd/zh-ud-dev.conllu", 500, 12663),
        ("data/ud-gsd/zh-ud-test.conllu", 500, 12012),
        ("data/cluener/train.json", 10748, None),
        ("data/cluener/dev.json", 1343, 3072),
        ("data/msra/train.bio.gz", 45000, None),
        ("data/msra/test.bio.gz", 3442, 6190),
        ("samples/brat", 10, 58),
        ("samples/doccano/label_style_admin.jsonl", 20, 33),
        ("samples/label-studio/export.json", 3, 6),
        ("samples/weiboNER_2nd_conll.dev", 270, 389),
        ("samples/conlleval/output.txt", 40, 539),
    ],
)
def test_real_corpora(convert, shared, name, sentence_count, span_count):
    output = convert(shared / name)
    examples = list(map(json.loads, output.splitlines()))
    assert len(examples) == sentence_count
    assert span_count is None or sum(len(example["spans"]) for example in examples) == span_count
    if "train" not in name:
        assert convert(output) == output
        if not any("\n" in example["text"] for example in examples):
            assert convert(convert(output, "--to", "conll")) == output


def test_weibo_position_digits_are_removed(convert, shared):
    assert convert(shared / "samples/weiboNER_2nd_conll.dev") == convert(shared / "data/weibo/dev.char.bmes")


def test_tabs_and_line_breaks_in_labels_are_escaped(convert, caplog):
    labels = ["A\tB", "A\nB", "A\rB", "A\u2028B", "A B"]
    source = json.dumps(
        {"text": "甲乙丙丁戊己", "spans": [[index, index + 1, label] for index, label in enumerate(labels)]}
    )
    output = convert(source, "--to", "conll")
    expected = [r"A\tB", r"A\nB", r"A\rB", r"A\u2028B", "A B"]
    assert [line.split("\t")[1:] for line in output.splitlines()[:5]] == [[f"B-{label}"] for label in expected]
    assert [span["label"] for span in json.loads(convert(output))["spans"]] == expected
    assert "labels written with escaped tabs or line breaks, since columns cannot represent them: 4" in caplog.text
