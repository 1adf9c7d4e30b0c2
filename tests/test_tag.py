"""`lebert tag` on plain text."""

import io
import json
import shutil
import subprocess
import sys

import pytest
from environments import run_python
from factories import triples

from lebert.cli.main import main

LINES = ["他去了北京。", "", "  王经理在上海的一家公司工作\u2028很多年了 "]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture
def run_tag(trained, capsys, monkeypatch):
    def run(*args, stdin=b"", model=trained):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(stdin))))
        main(["tag", str(model), *map(str, args)])
        return [json.loads(line) for line in capsys.readouterr().out.split("\n")[:-1]]

    return run


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("gb18030", "\n"), ("utf-16", "\r")])
def test_files_and_pipes_match_pipeline(run_tag, tagger, tmp_path, monkeypatch, encoding, line_end):
    (tmp_path / "in.txt").write_bytes(data := line_end.join(LINES).encode(encoding))
    file_records = run_tag(tmp_path / "in.txt")
    monkeypatch.setattr("lebert.records.lines.BLOCK_BYTES", 7)
    for records in (file_records, run_tag("--encoding", encoding, stdin=data)):
        assert [record["text"] for record in records] == LINES
        predicted = [[(span["start"], span["end"], span["label"]) for span in record["spans"]] for record in records]
        assert predicted == list(map(triples, tagger(LINES)))
        assert list(records[0]["spans"][0]) == ["start", "end", "label", "word", "score"]


def test_each_piped_line_is_tagged_before_next_arrives(trained):
    command = [sys.executable, "-c", "from lebert.cli.main import main; main()", "tag", str(trained)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in LINES:
            print(line, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == line


def test_words_option_with_explain(run_tag, tmp_path):
    (tmp_path / "mine.txt").write_text("了北京\n", encoding="utf-8")
    words = ["--words", tmp_path / "mine.txt", "--words_label", "ORG", "--force"]
    (record,) = run_tag(*words, "--explain", stdin=LINES[0].encode())
    (span,) = (span for span in record["spans"] if span["word"] == "了北京")
    assert (span["label"], span["changed"], span["matches"][0]["source"]) == ("ORG", True, "mine.txt")
    assert [span["word"] for span in record["removed"]] == ["北京"]


def test_split_option_preserves_word_boundaries(run_tag):
    (record,) = run_tag("--split", stdin="他 去 了北 京。".encode())
    assert record["text"] == "他 去 了北 京。"
    assert all(span["start"] in (0, 2, 4, 7) and span["end"] in (1, 3, 6, 9) for span in record["spans"])


def test_invalid_input_exits_with_one_line(run_tag, trained, backbone, tmp_path):
    (tmp_path / "empty.txt").touch()
    shutil.copytree(trained, tmp_path / "partial", ignore=shutil.ignore_patterns("lexicon.json", "checkpoint-*"))
    cases = [
        (lambda: run_tag(tmp_path / "missing.txt"), "missing.txt"),
        (lambda: run_tag(tmp_path / "empty.txt"), "empty.txt: .*empty"),
        (lambda: run_tag(stdin=b"a\n" + "北京".encode("gbk")), "standard input:2: .*--encoding"),
        (lambda: run_tag("--encoding", "klingon", stdin=b"a"), "klingon"),
        (lambda: run_tag(model=tmp_path / "nowhere"), "no such model directory"),
        (lambda: run_tag(model=tmp_path), "no config.json"),
        (lambda: run_tag(model=backbone), "not a trained LEBERT model"),
        (lambda: run_tag(model=tmp_path / "partial"), "lexicon.json is missing"),
    ]
    for run, message in cases:
        with pytest.raises(SystemExit, match=f"^lebert: error: [^\n]*{message}[^\n]*$"):
            run()


def test_plain_text_imports_no_large_library(trained, tmp_path):
    main(["export", str(trained), str(tmp_path / "exported")])
    code = "import sys; from lebert.cli.main import main; main(); print(*sys.modules)"
    record, modules = run_python("-c", code, "tag", "exported", cwd=tmp_path, stdin=LINES[0]).splitlines()
    assert json.loads(record)["spans"]
    assert not {"datasets", "fastapi", "pandas", "pyarrow", "torch", "tqdm", "transformers"} & set(modules.split())
