"""Atomic saves, file modes and write errors."""

import json
import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from factories import make_tagger

from lebert import LEBertPipeline
from lebert.hub_lebert import CODE_FILE


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@contextmanager
def record_states(directory):
    """Yield the list of what a kill would leave: the files of `directory` before each file system change."""
    states, is_enabled = [], True

    def record_state(event, args):
        is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        is_change = is_write or event in ("os.rename", "os.remove", "os.link", "os.symlink", "os.rmdir")
        if is_enabled and is_change and directory.exists() and (state := read_files(directory)) not in states:
            states.append(state)

    sys.addaudithook(record_state)
    try:
        yield states
    finally:
        is_enabled = False


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def saved(tmp_path):
    make_tagger().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_final_save_is_atomic(train, tmp_path):
    old = read_files(train("--save_strategy", "no"))
    with record_states(tmp_path / "out") as states:
        new = read_files(train("--save_strategy", "no", "--overwrite_output_dir", "--fusion", "none"))
    assert old != new and states == [old, new]


@pytest.mark.parametrize("part", ["model", "tokenizer"])
def test_save_pretrained_is_atomic(saved, part):
    old, tagger = read_files(saved), make_tagger(["DRUG"])
    tagger.tokenizer.add_words({"甲乙": "DRUG"})
    with record_states(saved) as states:
        getattr(tagger, part).save_pretrained(saved, max_shard_size="50KB")
    assert states == [old, read_files(saved)]
    assert all(path.is_file() and not path.is_symlink() for path in saved.iterdir())
    assert ("model.safetensors" in states[1]) == (part == "tokenizer")


def test_save_killed_at_any_rename_loads_and_is_cleaned_up(saved, tmp_path, monkeypatch):
    tokenizer, replace, copies = make_tagger().tokenizer, os.replace, []
    tokenizer.add_words({"甲乙": "ORG"}, force=True)

    def copy_and_replace(*paths):
        copies.append(shutil.copytree(saved, tmp_path / str(len(copies)), symlinks=True))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_replace)
        tokenizer.save_pretrained(saved)
    has_rule = ["allowed_states" in LEBertPipeline.from_pretrained(copy).tokenizer("甲乙") for copy in copies]
    assert has_rule == sorted(has_rule) and set(has_rule) == {False, True}
    for copy in copies:
        tokenizer.save_pretrained(copy)
        assert read_files(copy) == read_files(saved) and len(list(copy.iterdir())) == len(read_files(saved))


def test_save_works_without_links(saved, monkeypatch):
    def refuse_link(*args):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse_link)
    make_tagger(["DRUG"]).save_pretrained(saved, max_shard_size="50KB")
    assert LEBertPipeline.from_pretrained(saved).model.config.span_labels == ["DRUG"]


def test_concurrent_saves_are_serialized(saved):
    expected, tokenizers = read_files(saved), [make_tagger().tokenizer for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda tokenizer: tokenizer.save_pretrained(saved), tokenizers))
    assert read_files(saved) == expected


@pytest.mark.parametrize(("part", "byte_count"), [("model", 100_000), ("model", 100), ("tokenizer", 50_000)])
def test_write_error_names_directory_and_keeps_old_files(saved, part, byte_count):
    old, tagger = read_files(saved), make_tagger(["DRUG"])
    with pytest.raises(OSError, match="File too large") as error, limit_file_size(byte_count):
        getattr(tagger, part).save_pretrained(saved)
    assert error.value.filename == str(saved) and read_files(saved) == old and len(list(saved.iterdir())) == len(old)


def test_write_error_in_checkpoint_names_directory(train, tmp_path, monkeypatch):
    def save_with_limit(*args, save=torch.save):
        with limit_file_size(10_000):
            save(*args)

    monkeypatch.setattr(torch, "save", save_with_limit)
    with pytest.raises(OSError, match=f"{tmp_path}/out"):
        train()


def test_weights_have_mode_of_other_files_and_private_file_stays_private(saved):
    assert (saved / "model.safetensors").stat().st_mode == (saved / "config.json").stat().st_mode
    (saved.parent / "reference").touch()
    assert (saved / "config.json").stat().st_mode == (saved.parent / "reference").stat().st_mode
    (saved / "user_words.json").chmod(0o600)
    make_tagger().save_pretrained(saved)
    assert (saved / "user_words.json").stat().st_mode & 0o777 == 0o600


def test_tokenizer_save_keeps_model_code_and_format_version(saved):
    for path in saved.glob("*.py"):
        path.write_text("# an older release")
    old, tokenizer = read_files(saved), make_tagger().tokenizer
    tokenizer.add_words({"甲乙": "ORG"})
    model_version = json.loads(old["config.json"])["format_version"]
    tokenizer.format_version = tokenizer.init_kwargs["format_version"] = model_version + 1
    assert all(map(os.path.isfile, tokenizer.save_pretrained(saved)))
    new = read_files(saved)
    assert {name for name in new if new[name] != old.get(name)} <= {"user_words.json", "tokenizer_config.json"}
    assert json.loads(new["tokenizer_config.json"])["format_version"] == model_version
    assert "甲乙" in new["user_words.json"].decode()


def test_every_saved_module_is_recognized_as_generated(saved):
    modules = [path.name for path in saved.glob("*.py")]
    assert modules and list(filter(CODE_FILE.fullmatch, modules)) == modules
