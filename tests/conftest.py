import os
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# Set before the libraries read them: tests reach no network, and leave nothing in the user's caches.
CACHES = tempfile.TemporaryDirectory(prefix="lebert-tests-")
os.environ |= {"HF_HOME": CACHES.name, "HF_HUB_OFFLINE": "1"}
# The mock Hub is local. A timeout of years, which a mirror may set, overflows the HTTP client's call of `poll`.
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)


class RootIsNoPackage:
    """The root holds `__init__.py`, which pytest would import as a package named after the clone."""

    def pytest_collect_directory(self, path, parent):
        if path == ROOT:
            return pytest.Dir.from_parent(parent, path=path)


def pytest_configure(config):
    config.pluginmanager.register(RootIsNoPackage())


@pytest.fixture(scope="session")
def shared():
    """The directory of outside corpora and samples, which the project cannot ship."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("needs the outside corpora and samples in ../shared")
    return directory


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    from factories import save_backbone

    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def trained(backbone, tmp_path_factory):
    """A tiny model that `train.py` trained on the demonstration corpus, with the real default lexicon."""
    from factories import DEV_FILE, TRAIN_FILE

    from lebert.train import main

    directory = tmp_path_factory.mktemp("trained")
    flags = f"--model_name_or_path {backbone} --train_file {TRAIN_FILE} --validation_file {DEV_FILE} --bf16 false"
    rates = "--learning_rate 3e-3 --adapter_learning_rate 3e-3 --head_learning_rate 3e-3 --num_train_epochs 6"
    main([*flags.split(), *rates.split(), "--output_dir", str(directory)])
    return directory


@pytest.fixture
def tagger(trained):
    from lebert import LEBertPipeline

    return LEBertPipeline.from_pretrained(trained)


@pytest.fixture
def train(backbone, tmp_path, monkeypatch):
    """Runs `train.py` for a few steps with a small dictionary, and returns its output. Flags override the defaults."""
    from factories import DEV_FILE, ENTRIES, TRAIN_FILE

    from lebert.train import main

    monkeypatch.setattr("lebert.lexicons.assembly.read_jieba_entries", lambda: list(ENTRIES))

    def run(*flags, name="out", data=("--train_file", TRAIN_FILE, "--validation_file", DEV_FILE)):
        defaults = ["--model_name_or_path", backbone, "--max_steps", 3, "--bf16", "false", "--disable_tqdm", "true"]
        main([str(flag) for flag in [*defaults, *data, "--output_dir", tmp_path / name, *flags]])
        return tmp_path / name

    return run
