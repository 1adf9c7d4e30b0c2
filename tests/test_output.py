"""What a run writes to `--output_dir`, and what it must leave there."""

import pytest
from factories import DEV_FILE

from lebert import LEBertPipeline
from lebert.training.trainer import LEBertTrainer

CONTENT = '{"mine": 1}'


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(CONTENT)
    return path


@pytest.mark.parametrize("flags", [[], ["--overwrite_output_dir"], ["--resume_from_checkpoint", "true"]])
@pytest.mark.parametrize(
    "name",
    [
        *["lexicon.json", "user_words.json", "tokenizer.json", "config.json", "README.md", "modeling_lebert.py"],
        *["test_results.json", "all_results.json", "model-00001-of-00002.safetensors", "checkpoint-3/optimizer.pt"],
    ],
)
def test_user_file_with_reserved_name_is_refused(train, tmp_path, name, flags):
    path = create_file(tmp_path / "out" / name)
    with pytest.raises(FileExistsError, match=f"{name} was not written by train.py"):
        train(*flags)
    assert path.read_text() == CONTENT


def test_overwrite_and_rotation_keep_user_files(train):
    directory = train("--test_file", DEV_FILE, "--save_steps", 1)
    names = ["checkpoint-500/notes.txt", "checkpoint-1/notes.txt", "checkpoint-best/config.json", "train_lebert.py"]
    paths = [create_file(directory / name) for name in [*names, "training_args.bin"]]
    card = directory / "README.md"
    card.write_text(card.read_text(encoding="utf-8") + "\nMy notes.\n", encoding="utf-8")
    train("--overwrite_output_dir", "--save_steps", 1, "--eval_strategy", "no", "--save_total_limit", 2)
    assert [path.read_text() for path in paths] == [CONTENT] * 5 and "My notes." in card.read_text(encoding="utf-8")
    assert sorted(path.parent.name[-1] for path in directory.glob("checkpoint-*/model.safetensors")) == ["2", "3"]
    assert not (directory / "test_results.json").exists() and "| test |" not in card.read_text(encoding="utf-8")

    create_file(directory / "test_results.json")
    with pytest.raises(FileExistsError, match="test_results.json was not written"):
        train("--overwrite_output_dir")


def test_file_created_during_training_is_kept_with_the_model(train, tmp_path, monkeypatch):
    monkeypatch.setattr(LEBertTrainer, "log", lambda *args: create_file(tmp_path / "out/lexicon.json"))
    with pytest.raises(FileExistsError, match="lexicon.json appeared during training"):
        train()
    assert (tmp_path / "out/lexicon.json").read_text() == CONTENT
    assert LEBertPipeline.from_pretrained(next(tmp_path.glob("out/model-*"))).model.config.task == "ner"


def test_hub_token_is_in_no_file(train):
    files = [path for path in train("--hub_token", "hf_example").rglob("*") if path.is_file()]
    assert any(path.name == "optimizer.pt" for path in files)
    assert [path for path in files if b"hf_example" in path.read_bytes()] == []
