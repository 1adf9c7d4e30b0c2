"""The documentation's examples run and print what they show, and its links resolve."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections import Counter
from contextlib import redirect_stdout
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pytest
from doc_examples import find_output_mismatches, matches_shown_output
from factories import DEV_FILE, ROOT, triples
from test_term_list import LEARNING_FLAGS, LISTED, UNLISTED, UNSEEN, make_examples, write_examples, write_lines

from lebert import load_tagger
from lebert.cli.main import main

PAGE_PATHS = {path.name: path for path in [*ROOT.glob("README*.md"), ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]}
PAGES = {name: path.read_text(encoding="utf-8") for name, path in PAGE_PATHS.items()}


def get_code_blocks(page_name, language):
    """A block with a `title=` is excluded: it needs a server or a cluster, and its feature's tests cover it."""
    return re.findall(f"```{language}\n(.*?)```", PAGES[page_name], re.DOTALL)


def get_commands(page_name):
    """Return the page's commands that terminate, and need no corpus, Hub account or second node."""
    script = "".join(get_code_blocks(page_name, "bash")).replace("\\\n", "")
    lines = re.findall(r"^(?:lebert (?!demo|serve)|accelerate launch train\.py --).*", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if "--push_to_hub" not in line]


def remove_code_blocks(markdown):
    return re.sub(r"(?ms)^```.*?^```", "", markdown)


def get_anchors(markdown):
    """Return the anchors that GitHub generates for the headings."""
    headings = re.findall(r"(?m)^#+ +(.*)", remove_code_blocks(markdown))
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{index}" if index else slug for slug, count in slugs.items() for index in range(count)}


def find_broken_links(page_path):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", remove_code_blocks(page_path.read_text(encoding="utf-8"))):
        file_name, _, anchor = unquote(link).partition("#")
        target = page_path.parent / file_name if file_name else page_path
        if not target.exists() or (anchor and anchor not in get_anchors(target.read_text(encoding="utf-8"))):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page_name", sorted(name for name in PAGES if get_code_blocks(name, "python")))
def test_python_examples_print_shown_output(page_name, request, tmp_path, monkeypatch):
    code = "\n".join(get_code_blocks(page_name, "python"))
    for model_name, fixture_name in [("runs/quickstart", "trained"), ("google-bert/bert-base-chinese", "backbone")]:
        if model_name in code:
            code = code.replace(model_name, str(request.getfixturevalue(fixture_name)))
    monkeypatch.chdir(tmp_path)
    Path("sample.txt").write_text("周 B-PER\n敏 I-PER\n到 O\n杭 B-LOC\n州 I-LOC\n", encoding="utf-8")
    if "import spacy" in code:
        # An editable installation lacks the entry points that were added after it was installed.
        pytest.importorskip("spacy", reason="needs the spacy extra")
        import_module("lebert.integrations.spacy_pipeline")
    assert find_output_mismatches(code, {}) == []


@pytest.mark.parametrize(
    ("code", "mismatch_count"),
    [
        ("x = 2  # prose\nx / 3  # 0.66…\nx * 3\n\n# prose\nfor c in 'a#':\n    print(c)\n# a\n# #\n", 0),
        ("[1, 2]  # [1]", 1),
        ("print(1)", 1),
        ("for n in (1, 2):\n    print(n)\n# 1\n", 1),
        ("[].sort()  # []", 1),
        ("2 / 3  # 0.7…", 1),
    ],
)
def test_output_comparison_detects_mismatches(code, mismatch_count):
    assert len(find_output_mismatches(code, {})) == mismatch_count


@pytest.mark.parametrize("page_name", sorted(filter(get_commands, PAGES.keys() - {"tutorial.md"})))
def test_commands_succeed(page_name, trained, train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("MODEL", "runs/mine"):
        shutil.copytree(trained, directory)
    for file_name in ("train.txt", "test.txt", "dev.txt", "gold.txt"):
        shutil.copy(DEV_FILE, file_name)
    for file_name in ("sentences.txt", "texts.txt", "unlabelled.txt"):
        Path(file_name).write_text("他去了北京。\n", encoding="utf-8")
    for file_name in ("predicted.jsonl", "other.jsonl"):
        with Path(file_name).open("w", encoding="utf-8") as output, redirect_stdout(output):
            main(["convert", "gold.txt"])
    Path("both.txt").write_text("周 B-PER B-PER\n敏 I-PER O\n", encoding="utf-8")
    Path("rows.jsonl").write_text('{"id": "007", "text": "他去了北京。"}\n', encoding="utf-8")
    Path("reviews.csv").write_text("id,content\n007,他去了北京。\n", encoding="utf-8")
    write_lines(Path("terms.csv"), (f"{name},MED" for name in LISTED))
    write_examples(Path("drugs.jsonl"), make_examples(LISTED))
    if page_name == "term-lists.md":
        write_lines(Path("texts.txt"), (example["text"] for example in make_examples(LISTED + UNLISTED)))
    Path("documents").mkdir()
    shutil.copy("texts.txt", "documents")
    for command in get_commands(page_name):
        if command[0] == "lebert":
            main(command[1:])
        else:
            train(*command[3:], "--num_hidden_layers", 1, "--overwrite_output_dir", data=())
        output_paths = [value for flag, value in pairwise(command) if flag in ("--output_dir", "--report")]
        assert all(map(os.path.exists, output_paths))


def test_tutorial_leads_to_a_compact_model_with_the_corrections(train, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("terms.csv"), (f"{name},MED" for name in LISTED))
    write_lines(Path("texts.txt"), (example["text"] for example in make_examples(LISTED + UNLISTED)))
    write_examples(Path("test.jsonl"), make_examples(UNSEEN))
    for command in get_commands("tutorial.md"):
        if command[0] != "lebert":
            train(*command[3:], *LEARNING_FLAGS, "--num_hidden_layers", 1, data=())
            continue
        command, output_name = (command[:-2], command[-1]) if ">" in command else (command, command[1] + ".out")
        capsys.readouterr()
        main(command[1:])
        Path(output_name).write_text(capsys.readouterr().out, encoding="utf-8")
        if output_name == "selected.jsonl":
            # The annotator marks a kind of entity that the list lacks.
            records = list(map(json.loads, Path(output_name).read_text().splitlines()))
            write_examples(Path("corrected.jsonl"), (r | {"label": [[2, 5, "MED"], [10, 13, "CODE"]]} for r in records))
    tagger, texts = load_tagger("runs/onnx"), [example["text"] for example in make_examples(UNSEEN)]
    assert tagger.config.encoder_type == "conv" and tagger.config.exported
    assert list(map(triples, tagger(texts))).count([(2, 5, "MED"), (10, 13, "CODE")]) >= 0.9 * len(texts)
    assert Path("report.html").exists() and ",CODE," in Path("entities.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "transcript",
    [
        pytest.param(transcript, id=f"{name}-{index}")
        for name in sorted(PAGES)
        for index, transcript in enumerate(get_code_blocks(name, "console"))
    ],
)
def test_console_transcripts_print_shown_output(transcript, tmp_path):
    lines = transcript.splitlines(keepends=True)
    script = "".join(line[2:] for line in lines if line.startswith("$ "))
    shown = "".join(line for line in lines if not line.startswith("$ "))
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    actual = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=environment, encoding="utf-8")
    assert matches_shown_output(actual, shown) if "…" in shown else actual.rstrip() == shown.rstrip(), actual


@pytest.mark.parametrize("page_name", sorted(PAGES))
def test_links_and_anchors_resolve(page_name):
    assert find_broken_links(PAGE_PATHS[page_name]) == []


def test_link_check_detects_missing_files_and_anchors(tmp_path):
    (tmp_path / "b.md").write_text("# `lebert tag`, 用法\n```bash\n# comment\n```\n", encoding="utf-8")
    valid_links, broken_links = ["b.md#lebert-tag-用法", "#top", "#top-1"], ["c.md", "b.md#comment", "#top-2"]
    links = " ".join(f"[text]({link})" for link in valid_links + broken_links)
    (tmp_path / "a.md").write_text(f"# Top\n## Top\n{links}", encoding="utf-8")
    assert find_broken_links(tmp_path / "a.md") == broken_links
