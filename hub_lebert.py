"""Atomic saving, Hub uploads and the model card."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from huggingface_hub import (
    CardData,
    CommitInfo,
    CommitOperationAdd,
    CommitOperationDelete,
    EvalResult,
    HfApi,
    ModelCard,
    ModelCardData,
    RepoCard,
    get_token,
)
from huggingface_hub.errors import HFValidationError
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import hub as transformers_hub
from yaml import YAMLError

from .files_lebert import InputError

logger = logging.getLogger(__name__)

# The modules that any release has saved with a model. A file such as train_lebert.py is the user's.
CODE_FILE = re.compile(
    r"(adapter|card|configuration|crf|dictionary|explain|features|files|hub|inference|inputs|kernels|layers|lexicon"
    r"|loading|modeling|packing|pieces|pipeline|runtime|slots|states|tagging|tokenization|windows|wordfields|wordlists"
    r"|words|wordtables)_lebert\.py"
)
WEIGHT_FILE = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")
STAGING_DIRECTORY = ".lebert-save"

# These are not attributes of the model, because a pickled model must not hold an access token.
_load_options: WeakKeyDictionary[PreTrainedModel, dict[str, Any]] = WeakKeyDictionary()

TASKS = {"ner": "named entity recognition", "cws": "word segmentation", "pos": "word segmentation and POS tagging"}
FUSIONS = {"adapter": "a lexicon adapter", "late": "word fusion after its last layer", "none": "no use of the lexicon"}
METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
CARD_SUMMARY = re.compile(r"^Chinese .* with LEBERT \(Liu, Fu, Zhang and Xiao, ACL 2021\): .*\n", re.M)
# The lines of a card that depend on the model, by section heading. All other text belongs to the card's owner.
GENERATED_LINES = {
    "# ": CARD_SUMMARY,
    "## Usage": re.compile(r"^`tagger\.tokenizer\.add_words\(\{word: label\}.*\n", re.M),
    "## Training": re.compile(r"^- Labels: `.*\n- Base model: .*\n- Data: .*\n", re.M),
    "## Scores": re.compile(r"^Over spans, with gold tags .*\n\n(\|.*\n){2}(\| (validation|test) .*\n)+", re.M),
    "## Limitations": re.compile(r"^## Limitations\n\n(- .*\n)+\n<!-- End of generated .*\n", re.M),
    "## Credits": re.compile(r"^## Credits\n\n(- .*\n)+\n<!-- End of generated .*\n", re.M),
    "## Lexicon": re.compile(r"^The tokenizer holds words from:\n\n(- (`.*`|The uploader's list `.* words)\n)*", re.M),
}
OPTIONAL_SECTIONS = ("## Scores", "## Limitations", "## Credits")

CARD_TEMPLATE = """\
---
{{ card_data }}
---

# {{ code(model_name) }}

Chinese {{ task }} with LEBERT (Liu, Fu, Zhang and Xiao, ACL 2021): \
{{ config.num_hidden_layers }} {{ "convolutional" if config.encoder_type == "conv" else "BERT" }} layers \
with {{ fusion }}, and a CRF.

## Usage

It needs only torch and transformers. Text can have any length, and `score` is the span's probability.

```python
from transformers import pipeline

tagger = pipeline("token-classification", model={{ repo_id_literal }}, trust_remote_code=True)
for span in tagger("周文婷下个月要去西宁的青海大学讲课。"):
    print(span["entity_group"], span["word"], span["start"], span["end"], round(span["score"], 2))
```

`tagger.tokenizer.add_words({word: label}{{ "" if config.accepts_hints else ", force=True" }})` \
adds your own words, with no retraining.

## Training

- Labels: {% for label in config.span_labels %}{{ code(label) }}{{ "" if loop.last else ", " }}{% endfor %}
- Base model: {{ code(provenance.base_model or "not recorded") }}
- Data: {{ "{}, {:,} sentences".format(code(provenance.data), provenance.num_sentences) if provenance.data \
else "not recorded" }}
{% if provenance.scores %}
## Scores

Over spans, with gold tags read leniently, as seqeval's default mode does.

| Split | Precision | Recall | F1 |
|---|---|---|---|
{% for split, scores in provenance.scores.items() -%}
| {{ split }} |{% for name in metric_names %} {{ "%.2f" % (100 * scores[name]) }} |{% endfor %}
{% endfor %}{% endif %}{% if provenance.limitations %}
## Limitations

{% for text in provenance.limitations %}- {{ escape(text) }}
{% endfor %}
<!-- End of generated limitations. -->
{% endif %}{% if provenance.credits %}
## Credits

{% for text in provenance.credits %}- {{ escape(text) }}
{% endfor %}
<!-- End of generated credits. -->
{% endif %}
{{ lexicon_section }}"""


@contextmanager
def replace_files(directory: Path, obsolete: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty directory. On success, its files replace those in `directory` in one atomic step.

    The `obsolete` files, and the weights and code of a replaced model, are deleted in the same step. If the process is
    killed at any point, `directory` holds either all of the old files or all of the new ones.
    """
    directory.mkdir(parents=True, exist_ok=True)
    staging = directory / STAGING_DIRECTORY
    with _lock_directory(directory), handle_write_errors(directory):
        _resolve_links(directory)
        try:
            (staging / "new").mkdir(parents=True)
            yield staging / "new"
            names = {path.name for path in (staging / "new").iterdir()}
            for name in names:
                # Files keep their permissions. safetensors creates mode 0600, so the weights take the config's.
                previous = directory / ("config.json" if name.endswith(".safetensors") else name)
                mode = (previous if previous.is_file() else staging).stat().st_mode
                (staging / "new" / name).chmod(mode & 0o666)
            existing = [path.name for path in directory.iterdir()]
            _switch_links(directory, names | _list_obsolete_files(existing, names) | set(obsolete))
        finally:
            _resolve_links(directory)


def finish_interrupted_save(directory: Path) -> None:
    """Remove the links and temporary files that a killed `replace_files` left in `directory`."""
    if (directory / STAGING_DIRECTORY).exists():
        with _lock_directory(directory):
            _resolve_links(directory)


def _switch_links(directory: Path, names: set[str]) -> None:
    """Turn each of `names` into a symbolic link through `current`, then point `current` from `old` to `new`."""
    staging = directory / STAGING_DIRECTORY
    if subdirectories := [name for name in names if (directory / name).is_dir()]:
        raise InputError(f"{directory / min(subdirectories)} is a directory, so the file cannot be saved")
    try:
        (staging / "old").mkdir()
        (staging / "current").symlink_to("old")
        (staging / "probe").hardlink_to(next((staging / "new").iterdir(), staging))
        for name in names:
            if (directory / name).exists():
                (staging / "old" / name).hardlink_to((directory / name).resolve())
    except OSError:  # a file system without links: only each file is atomic
        for name in sorted(names, key=lambda name: name == "config.json"):
            if (staging / "new" / name).exists():
                (staging / "new" / name).replace(directory / name)
            else:
                (directory / name).unlink()
        return
    links = {directory / name: Path(STAGING_DIRECTORY, "current", name) for name in names}
    for link, target in [*links.items(), (staging / "current", Path("new"))]:
        (staging / "link").symlink_to(target)
        (staging / "link").replace(link)


def _resolve_links(directory: Path) -> None:
    """Replace each link into the staging directory by its target, which changes no content; then delete that."""
    staging = directory / STAGING_DIRECTORY
    if not staging.exists():
        return
    for path in list(directory.iterdir()):
        if path.is_symlink() and path.readlink().parts[:1] == (STAGING_DIRECTORY,):
            if path.exists():
                (staging / "file").unlink(missing_ok=True)
                (staging / "file").hardlink_to(path.resolve())
                (staging / "file").replace(path)
            else:
                path.unlink()
    shutil.rmtree(staging)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize saves, such as those of several ranks, where the platform and the file system have `flock`."""
    with ExitStack() as stack:
        try:
            import fcntl

            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except (ImportError, OSError) as error:
            logger.debug("%s is not locked: %s", directory, error)
        yield


@contextmanager
def handle_write_errors(directory: Path) -> Iterator[None]:
    """Raise a failed write as an OSError that names `directory`. torch, safetensors and tokenizers use other types."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError):
            error_number = error.errno
        elif match := re.search(r"\(os error (\d+)\)", str(error)):
            error_number = int(match[1])
        elif re.search("iostream error|unexpected pos|file write failed", str(error)):
            raise OSError(f"cannot write to {directory}: the disk is full, or a quota is exceeded") from error
        else:
            raise
        if error_number is None:
            raise
        raise OSError(error_number, os.strerror(error_number), str(directory)) from error


def _list_obsolete_files(existing: Collection[str], saved: Collection[str]) -> set[str]:
    """Return the weight and code files among `existing` that belong to the model which `saved` replaces."""
    patterns = [WEIGHT_FILE] if any(map(WEIGHT_FILE.fullmatch, saved)) else []
    patterns += [CODE_FILE] if "modeling_lebert.py" in saved else []
    return {name for name in existing if name not in saved and any(pattern.fullmatch(name) for pattern in patterns)}


def save_model(model: PreTrainedModel, save: Callable[..., None], directory: Path, *args: Any, **options: Any) -> None:
    """Run `save`, which is transformers' `save_pretrained` of `model`, atomically."""
    push_options = _pop_push_options(directory, options)
    if not model.should_save_on_this_rank(args[0] if args else options.get("is_main_process", True)):
        return save(directory, *args, **options)
    with replace_files(directory) as staging:
        save(staging, *args, **options)
    if push_options:
        push_model(model, None, max_shard_size=options.get("max_shard_size", "50GB"), **push_options)


def save_tokenizer(
    tokenizer: PreTrainedTokenizerBase, save: Callable[..., list[str]], directory: Path, *args: Any, **options: Any
) -> tuple[str, ...]:
    """Run `save`, which is transformers' `save_pretrained` of `tokenizer`, atomically. Return the saved paths."""
    push_options = _pop_push_options(directory, options)
    with replace_files(directory) as staging:
        paths = save(staging, *args, **options)
        _keep_model_code(staging, [path.name for path in directory.iterdir()], directory.joinpath)
    if push_options:
        push_model(None, tokenizer, **push_options)
    return tuple(str(directory / Path(path).name) for path in paths)


def _pop_push_options(directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Remove `save_pretrained`'s upload options from `options`, and return them if `push_to_hub` is set."""
    if not options.pop("push_to_hub", False):
        return {}
    names = ("repo_id", "private", "token", "revision", "create_pr", "commit_message")
    return {"repo_id": directory.resolve().name} | {name: options.pop(name) for name in names if name in options}


def _keep_model_code(staging: Path, existing: Collection[str], get_file: Callable[[str], Path]) -> None:
    """Adapt the tokenizer in `staging` to the code of the model whose files are `existing`, if there is one."""
    if not {"config.json", "tokenization_lebert.py"} <= set(existing):
        return
    for path in list(staging.glob("*.py")):
        path.unlink()
    model_version = json.loads(get_file("config.json").read_bytes()).get("format_version")
    for path in staging.glob("*tokenizer_config.json"):
        settings = json.loads(path.read_bytes())
        if model_version is not None and settings["format_version"] > model_version:
            path.write_text(json.dumps(settings | {"format_version": model_version}, indent=2), encoding="utf-8")


def load_model(load: Callable[..., Any], name_or_path: str | os.PathLike[str] | None, **options: Any) -> Any:
    """Return `load(**options)`, a call of `from_pretrained`, and record its source for `get_load_options`."""
    source = {name: value for name, value in options.items() if name in ("token", "cache_dir", "local_files_only")}
    options["revision"] = transformers_hub.resolve_revision(name_or_path, options.get("revision"), **source)
    loaded = load(**options)
    source |= {name: value for name, value in options.items() if name in ("revision", "subfolder")}
    _load_options[loaded[0] if isinstance(loaded, tuple) else loaded] = source
    return loaded


def get_load_options(model: PreTrainedModel) -> dict[str, Any]:
    """Return the `from_pretrained` options that select the commit which `model` was loaded from."""
    if model not in _load_options and not (model.name_or_path and Path(model.name_or_path).is_dir()):
        raise InputError("the revision that the model was loaded from is unknown")
    return _load_options.get(model, {})


def create_repository(repo_id: str, private: bool | None, token: str | bool | None) -> str:
    """Create `repo_id` unless it exists, and return its full id. With `private`, refuse a public repository."""
    api = HfApi(token=token)
    try:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    except HFValidationError as error:
        raise InputError(str(error)) from error
    if private and not api.model_info(repo_id).private:
        raise InputError(
            f"a private repository was requested, but {repo_id} exists and is public; "
            "make it private in its settings, or choose another id"
        )
    return repo_id


def push_model(
    model: PreTrainedModel | None,
    tokenizer: PreTrainedTokenizerBase | None,
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    commit_message: str | None = None,
    commit_description: str | None = None,
    max_shard_size: int | str = "50GB",
    tags: list[str] | None = None,
) -> CommitInfo:
    """Upload `model`, `tokenizer` or both, with code and card, in one commit. The options are `push_to_hub`'s.

    The files are saved to a temporary directory first, so nothing else is uploaded, and a failed save creates no
    repository. Without `token` or a login, the token that `model` was loaded with is used.
    """
    if model is not None and token is None and get_token() is None:
        token = _load_options.get(model, {}).get("token")
    api = HfApi(token=token)
    with tempfile.TemporaryDirectory() as temporary_directory:
        staging, cache = Path(temporary_directory, "upload"), Path(temporary_directory, "cache")
        if model is not None:
            model.save_pretrained(staging, max_shard_size=max_shard_size)
        if tokenizer is not None:
            if model is not None:
                tokenizer.pair_with(model.config)
            tokenizer.save_pretrained(staging)
        repo_id = create_repository(repo_id, private, token)
        if revision and not revision.startswith("refs/pr") and not api.revision_exists(repo_id, revision):
            api.create_branch(repo_id, branch=revision, exist_ok=True)

        def download_file(name: str) -> Path:
            return Path(api.hf_hub_download(repo_id, name, revision=revision, cache_dir=cache))

        existing = api.list_repo_files(repo_id, revision=revision)
        if model is None:
            _keep_model_code(staging, existing, download_file)
        card = render_card(getattr(model, "config", None), tokenizer, repo_id, tags)
        save_card(card, staging / "README.md", download_file("README.md") if "README.md" in existing else None)
        for source, count in ({} if tokenizer is None else count_user_words(tokenizer)).items():
            logger.warning("the upload to %s includes %d of your words, from %s", repo_id, count, source)
        names = sorted(path.name for path in staging.iterdir())
        additions = [CommitOperationAdd(name, staging / name) for name in names]
        return api.create_commit(
            repo_id,
            [*additions, *map(CommitOperationDelete, sorted(_list_obsolete_files(existing, names)))],
            commit_message=commit_message or f"Upload LEBERT {'tokenizer' if model is None else 'model'}",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
        )


def render_card(
    config: PreTrainedConfig | None,
    tokenizer: PreTrainedTokenizerBase | None,
    repo_id: str,
    tags: list[str] | None = None,
) -> ModelCard:
    """Return the card of repository `repo_id`, from `config.provenance` and the tokenizer's word lists."""
    lexicon_section = "" if tokenizer is None else _render_lexicon_section(tokenizer)
    if config is None:
        metadata = ModelCardData(library_name="transformers", tags=["lebert", *(tags or ())])
        return ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{lexicon_section}")
    provenance = config.provenance
    metadata = ModelCardData(
        language="zh",
        license=provenance.get("license"),
        library_name="transformers",
        pipeline_tag="token-classification",
        tags=["lebert", config.task, *(tags or ())],
        base_model=provenance.get("base_model_id"),
        datasets=[provenance["dataset_id"]] if provenance.get("dataset_id") else None,
        eval_results=_build_eval_results(config) or None,
        model_name=(model_name := repo_id.rpartition("/")[2]),
    )
    return ModelCard.from_template(
        metadata,
        template_str=CARD_TEMPLATE,
        code=_format_code_span,
        escape=_escape_markdown,
        config=config,
        provenance=provenance,
        model_name=model_name,
        repo_id_literal=json.dumps(repo_id, ensure_ascii=False),
        task=TASKS[config.task],
        fusion=FUSIONS[config.fusion],
        metric_names=METRICS,
        lexicon_section=lexicon_section,
    )


def count_user_words(tokenizer: PreTrainedTokenizerBase) -> Counter[str]:
    """Return the number of words that `tokenizer` holds from each user word list, by the list's name."""
    counts = Counter(tokenizer.lexicon.user_list_sizes)
    for entry, words in tokenizer.user_dictionary.group_words().items():
        counts[entry.source] += len(words)
    return counts


def save_card(card: ModelCard, path: Path, previous_path: Path | None) -> None:
    """Write `card` to `path`. If there is a previous card, update only its generated lines and metadata."""
    content = card.content
    if previous_path is not None:
        try:
            # RepoCard keeps every metadata key as it is; ModelCard would drop a model-index that it cannot parse.
            previous = RepoCard(previous_path.read_text(encoding="utf-8-sig"))
        except (ValueError, YAMLError) as error:
            raise InputError(f"the existing README.md cannot be updated; repair it: {error}") from error
        metadata = CardData(**_merge_metadata(previous, card.data.to_dict()))
        content = f"---\n{metadata.to_yaml()}\n---\n{_merge_text(previous.text, card.text)}"
    path.write_text(content, encoding="utf-8")


def _merge_metadata(previous: RepoCard, new: dict[str, Any]) -> dict[str, Any]:
    old, describes_model = previous.data.to_dict(), "pipeline_tag" in new
    # These two were generated if the generated lines repeat them. Every other existing value is the owner's.
    for key, line in {"base_model": r"^- Base model: `(.*)`$", "datasets": r"^- Data: `(.*)`, "}.items():
        if (
            describes_model
            and (match := re.search(line, previous.text, re.M))
            and old.get(key) in (match[1], [match[1]])
        ):
            del old[key]
    merged = old | {key: value for key, value in new.items() if key not in old or key == "license"}
    old_tags = [old["tags"]] if isinstance(old.get("tags"), str) else old.get("tags", [])
    merged["tags"] = [tag for tag in old_tags if not (describes_model and tag in TASKS)]
    merged["tags"] += [tag for tag in dict.fromkeys(new["tags"]) if tag not in merged["tags"]]
    if describes_model and "model-index" in old:
        # Generated results are recognized by their task name. The owner's results stay.
        task_names = [name.capitalize() for name in TASKS.values()]
        results = [result for index in old["model-index"] for result in index.get("results", [])]
        results = [result for result in results if result.get("task", {}).get("name") not in task_names]
        index = (new.get("model-index") or old["model-index"] or [{}])[0]
        results += index["results"] if "model-index" in new else []
        merged["model-index"] = [index | {"results": results}] if results else None
    return merged


def _merge_text(old: str, new: str) -> str:
    """Replace the generated lines of `old` by those of `new`, and append the sections that `old` lacks."""
    merged, is_generated = old.rstrip("\n") + "\n", CARD_SUMMARY.search(old)
    sections = re.split(r"(?m)^(?=##? )", new)
    for heading, pattern in GENERATED_LINES.items():
        section = next((section for section in sections if section.startswith(heading)), "")
        old_lines, new_lines = pattern.search(merged), pattern.search(section)
        # A model must not keep the optional sections of the model that it replaces.
        if old_lines and (new_lines or (heading in OPTIONAL_SECTIONS and CARD_SUMMARY.search(new))):
            merged = merged[: old_lines.start()] + (new_lines[0] if new_lines else "") + merged[old_lines.end() :]
        elif new_lines and (not is_generated or heading in (*OPTIONAL_SECTIONS, "## Lexicon")):
            merged += f"\n{section.rstrip()}\n"
    return merged


def _format_code_span(text: str) -> str:
    """Return a Markdown code span whose fence is longer than any run of backticks in `text`."""
    text = " ".join(text.split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with a backslash before each character that could start markup in a list item."""
    escaped = re.sub(r"[\\`*_\[\]<>&#~|$]|^[-+]|:(?=//)", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", escaped)


def _build_eval_results(config: PreTrainedConfig) -> list[EvalResult]:
    return [
        EvalResult(
            task_type="token-classification",
            task_name=TASKS[config.task].capitalize(),
            dataset_type=config.provenance.get("dataset_id") or "custom",
            dataset_name=config.provenance["data"],
            dataset_split=split,
            metric_type=metric,
            metric_name=title,
            metric_value=scores[metric],
        )
        for split, scores in config.provenance.get("scores", {}).items()
        for metric, title in METRICS.items()
    ]


def _render_lexicon_section(tokenizer: PreTrainedTokenizerBase) -> str:
    lines = [f"- {_format_code_span(source)}\n" for source in tokenizer.lexicon.sources]
    for name, count in count_user_words(tokenizer).items():
        lines.append(f"- The uploader's list {_format_code_span(name)}: {count:,} words\n")
    return "## Lexicon\n\nThe tokenizer holds words from:\n\n" + "".join(lines)
