"""Installed outside the checkout, with only its declared requirements, it trains and tags."""

import json
import shutil
import subprocess
from importlib.metadata import PathDistribution

import pytest
from environments import link_distributions, run_python
from factories import ROOT, TRAIN_FILE


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_trains_and_tags(backbone, tmp_path, source):
    clone, target = tmp_path / "clone", tmp_path / "target"
    shutil.copytree(
        ROOT, clone, ignore=shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "__pycache__")
    )
    if source == "wheel":
        run_python("-m", "build", "--no-isolation", cwd=clone)
        location = next(clone.glob("dist/*.whl"))
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            subprocess.run([*git, *step], cwd=clone, check=True, capture_output=True)
        location = f"git+{clone.as_uri()}"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    run_python("-m", "pip", "install", *options, location, cwd=tmp_path)
    sources = {path.relative_to(clone) for path in clone.glob("*/__init__.py")}
    assert sources == {path.relative_to(target / "lebert") for path in target.glob("lebert/*/__init__.py")}

    required = [text for text in PathDistribution(next(target.glob("*.dist-info"))).requires if "extra ==" not in text]
    installed = {"cwd": tmp_path, "path": [target, link_distributions(tmp_path / "site-packages", *required)]}
    flags = ["--model_name_or_path", backbone, "--train_file", TRAIN_FILE, "--max_steps", 2, "--output_dir", "out"]
    run_python("-m", "lebert.train", *flags, **installed)
    (tmp_path / "words.txt").write_text("北京\tLOC\n", encoding="utf-8")
    line = run_python(target / "bin/lebert", "tag", "out", "--words", "words.txt", "--force", stdin="北京", **installed)
    assert [(span["word"], span["label"]) for span in json.loads(line)["spans"]] == [("北京", "LOC")]

    flags = ["--words", "words.txt", "--words_label", "ORG", "--force", "--to", "text"]
    assert (
        run_python(target / "bin/lebert", "tag", "zh-ner", *flags, stdin="上海和北京", **installed)
        == "上海/LOC 北京/ORG\n"
    )
    code = "from lebert import load_tagger; print(*load_tagger('zh-pos').cut('他去了北京。'))"
    assert run_python("-c", code, **installed) == "他 去 了 北京 。\n"
