"""`--to doccano`, `--to label-studio` and `--to brat`, on `convert` and `tag`."""

import json
import os
import random
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from factories import ROOT

from lebert.cli.main import main
from lebert.corpora import load_corpus

SPANS = [
    {"start": 2, "end": 4, "label": "人名", "score": 0.9},
    {"start": 5, "end": 8, "label": "<G.P E>", "score": 0.4},
]
RECORDS = [
    {"id": "007", "count": 1, "label": "x", "data": "y", "text": "😀😀张三在𠮷林市\r\n工作", "spans": SPANS},
    {"id": "8", "count": None, "text": "没有实体", "spans": []},
    {"id": "9", "text": " ", "spans": []},
    {"id": "10", "note": "一", "text": "去北京", "spans": [{"start": 1, "end": 3, "label": "LOC", "score": 0.7}]},
]
CORRECTED = [[("张三", "FIXED"), ("𠮷林市", "<G.P E>")], [], [("北京", "FIXED")]]


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command in a temporary directory with `records` as rows.jsonl, and copies its output to out.json."""
    monkeypatch.chdir(tmp_path)

    def run(command, records=RECORDS):
        Path("rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        main(command.split())
        Path("out.json").write_text(output := capsys.readouterr().out, encoding="utf-8")
        return output

    return run


def read_terms(path):
    examples = load_corpus(path, "ner").examples
    return [[(row["text"][span["start"] : span["end"]], span["label"]) for span in row["spans"]] for row in examples]


def generate_examples(seed):
    generator, examples = random.Random(seed), []
    for _ in range(12):
        text, spans = "", []
        for _ in range(generator.randint(0, 3)):
            text += "".join(generator.choices("的 😀\n\r\t", k=generator.randint(0, 3)))
            word = generator.choice(["北京", "𠮷", "a b", 'x\t"'])
            label = generator.choice(["PER", "药 品", "_x0041_", "a_x0041.", "-", "😀|"])
            spans.append({"start": len(text), "end": len(text := text + word), "label": label})
        examples.append({"text": text + "了", "spans": spans})
    return examples


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tool", ["doccano", "label-studio", "brat --output_dir collection"])
def test_converted_examples_read_back_unchanged(run_command, tool, seed):
    run_command(f"convert rows.jsonl --to {tool}", examples := generate_examples(seed))
    assert load_corpus("collection" if "brat" in tool else "out.json").examples.to_list() == examples


def test_doccano_records(run_command, caplog):
    output = run_command("convert rows.jsonl --to doccano")
    records = list(map(json.loads, output.splitlines()))
    units = records[0]["text"].encode("utf-16-le")
    assert [units[2 * start : 2 * end].decode("utf-16-le") for start, end, _ in records[0]["label"]] == [
        "张三",
        "𠮷林市",
    ]
    assert output.isascii()
    assert [
        [record[name] for name in ("id", "count", "note", "source_label", "source_data")] for record in records
    ] == [
        ["007", 1, "", "x", "y"],
        ["8", "", "", "", ""],
        ["10", "", "一", "", ""],
    ]
    assert "blank texts skipped: 1" in caplog.text


def test_label_studio_predictions(run_command, caplog):
    tasks = json.loads(run_command("convert rows.jsonl --to label-studio"))
    assert tasks[0]["data"] == {name: value for name, value in RECORDS[0].items() if name != "spans"}
    assert [(list(task), task["predictions"][0]["score"]) for task in tasks] == [
        (["data", "predictions"], score) for score in (0.4, 1, 0.7)
    ]
    result = tasks[0]["predictions"][0]["result"][1]
    assert (result["value"], result["score"]) == ({"start": 5, "end": 8, "text": "𠮷林市", "labels": ["<G.P E>"]}, 0.4)
    config = ElementTree.fromstring(re.search("<View>.*", caplog.text)[0])
    assert [label.get("value") for label in config.iter("Label")] == ["<G.P E>", "LOC", "人名"]
    assert [element.get("name") for element in config] == [result["from_name"], result["to_name"]]


def test_brat_collection(run_command, caplog):
    records = [RECORDS[0], {"text": "北京\r\n大学", "spans": [{"start": 0, "end": 6, "label": "ORG"}]}]
    assert run_command("convert rows.jsonl --to brat --output_dir a/b", records) == ""
    files = {path.name: path.read_bytes().decode() for path in Path("a/b").iterdir()}
    assert files["000001.txt"] == RECORDS[0]["text"]
    assert json.loads(files["000001.json"])["id"] == "007"
    assert files["000002.ann"] == "T1\tORG 0 2;4 6\t北京 大学\n"
    types = files["annotation.conf"].split("[")[1].split()[1:]
    assert len(types) == 3 and all(re.fullmatch("[a-zA-Z0-9_-]+", name) for name in types)
    assert f"{files['000001.ann'].split()[1]} | 人名\n" in files["visual.conf"]
    assert "one fragment per line: 1" in caplog.text


def test_brat_never_overwrites_files(run_command):
    Path("a").mkdir()
    Path("a/000001.ann").write_text("corrections")
    for flags, message in [
        ("--to brat --output_dir a", "a: the directory is not empty"),
        ("--to brat", "--to brat needs --output_dir"),
        ("--to doccano --output_dir b", "standard output"),
    ]:
        for command in ("convert", "tag missing-model"):
            with pytest.raises(SystemExit, match=message):
                run_command(f"{command} rows.jsonl {flags}")
    assert Path("a/000001.ann").read_text() == "corrections"


def test_fields_survive_conversion_between_tools(run_command):
    tasks = json.loads(
        run_command("convert rows.jsonl --to label-studio", [{"id": "a", "tokens": ["京"], "tags": ["B-X"]}])
    )
    tasks[0]["id"], tasks[0]["data"]["words"] = 1, "another field"
    record = json.loads(run_command("convert rows.jsonl --to doccano", [tasks]))
    assert record == {"id": "a", "words": "another field", "text": "京", "label": [[0, 1, "X"]], "utf16_offsets": True}
    assert read_terms("out.json") == [[("京", "X")]]


def test_tag_writes_each_tools_format(run_command, trained, caplog):
    records = [{"id": "007", "weight": 0.5, "body": "他去了北京。"}]
    command = f"tag {trained} rows.jsonl --text_field body --to"
    (task,) = json.loads(run_command(f"{command} label-studio", records))
    assert task["data"] == {"id": "007", "weight": 0.5, "text": "他去了北京。"}
    (prediction,) = task["predictions"]
    assert prediction["model_version"] == trained.name and 0.5 < prediction["result"][0]["score"] < 1
    assert '<Label value="PER"/>' in caplog.text
    assert json.loads(run_command(f"{command} label-studio", [{"body": ""}])) == []
    run_command(f"{command} brat --output_dir collection", records)
    assert json.loads(run_command(f"{command} doccano", records))["weight"] == 0.5
    assert read_terms("out.json") == read_terms("collection") == [[("北京", "LOC")]]


@pytest.mark.parametrize("tool", ["doccano", "label-studio"])
def test_corrections_in_the_real_tool_read_back(run_command, tool, caplog):
    module_name = tool.replace("-", "_")
    if not (python := os.environ.get(variable := f"{module_name.upper()}_PYTHON")):
        pytest.skip(f"needs {variable}, the Python of a separate environment with {tool}")
    run_command(f"convert rows.jsonl --to {tool}")
    arguments = ["out.json", "export.json", *re.findall("<View>.*", caplog.text)]
    subprocess.run([python, ROOT / f"tests/{module_name}_round_trip.py", *arguments], check=True)
    assert read_terms("export.json") == CORRECTED
    metadata = load_corpus("export.json", keep_metadata=True).metadata
    assert [each.fields["id"] for each in metadata] == ["007", "8", "10"]
