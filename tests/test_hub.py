"""Publishing, and loading where only torch and transformers are installed."""

import html
import json
import re

import pytest
from environments import link_distributions, run_python
from factories import DEV_FILE, ROOT, TRAIN_FILE, make_tagger
from hub import serve, start_client
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from lebert import LEBertPipeline
from lebert.corpora import load_corpus
from lebert.files_lebert import InputError
from lebert.hub_lebert import render_card, save_card

TEXTS = ["周文婷下个月要去西宁。", "他去了北京，" * 200]
PUSH = """
from factories import make_tagger
from lebert import LEBertForTokenClassification, LEBertPipeline, LEBertTokenizer
from lebert.train import main

main(flags)
main([*flags, "--task", "pos", "--hub_model_id", "user/pos", "--output_dir", "pos", "--train_file", "pos.txt",
      "--validation_file", "pos.txt"])
LEBertForTokenClassification.from_pretrained("out").push_to_hub("user/model")
tokenizer = LEBertTokenizer.from_pretrained("out")
tokenizer.add_words("customers.txt", "ORG")
tokenizer.push_to_hub("user/model")
"""
LOAD = """
import importlib.util, json, sys
from transformers import AutoModel, AutoModelForTokenClassification, AutoTokenizer, pipeline

assert not any(map(importlib.util.find_spec, ["lebert", "jieba", "opencc", "datasets", "charset_normalizer"]))
texts = json.loads(sys.argv[1])
model = AutoModelForTokenClassification.from_pretrained("user/trained", trust_remote_code=True)
batch = AutoTokenizer.from_pretrained("user/trained", trust_remote_code=True)(texts[0], return_tensors="pt")
AutoModel.from_pretrained("user/trained", trust_remote_code=True)(**batch)
tagger = pipeline("ner", model="user/trained", trust_remote_code=True)
outputs = {"tags": model(**batch).logits.argmax(2).tolist(), "spans": tagger(texts)}
outputs["pos"] = pipeline("ner", model="user/pos", trust_remote_code=True)(texts[0])
tagger.tokenizer.add_words("customers.txt", "ORG", force=True)
tagger.push_to_hub("user/again")
outputs["forced"] = pipeline("ner", model="user/again", trust_remote_code=True)(texts[0])
print(json.dumps(outputs))
"""


@pytest.fixture(scope="module")
def hub(backbone, tmp_path_factory):
    with serve() as server:
        directory = server.directory = tmp_path_factory.mktemp("hub")
        (directory / "customers.txt").write_text("下个月\n", encoding="utf-8")
        (directory / "pos.txt").write_text("他/r 去/v 北京/ns\n我/r 来/v 上海/ns\n", encoding="utf-8")
        (directory / "out").mkdir()
        (directory / "out/private.txt").write_text("not for the Hub")
        flags = ["--model_name_or_path", backbone, "--train_file", TRAIN_FILE, "--validation_file", DEV_FILE]
        flags += ["--max_steps", 3, "--output_dir", "out", "--push_to_hub", "--hub_model_id", "user/trained"]
        site_packages = link_distributions(directory / "site-packages", "torch", "transformers")
        server.isolated_options = {
            "cwd": directory,
            "path": [site_packages],
            "env": server.env | {"HF_HOME": str(directory / "cache")},
        }
        with start_client(server, directory) as server.run:
            server.run(PUSH, flags=list(map(str, flags)))
            yield server


def test_remote_code_loads_by_id_without_package(hub):
    outputs = json.loads(run_python("-c", LOAD, json.dumps(TEXTS), **hub.isolated_options))
    local_tagger = LEBertPipeline.from_pretrained(hub.directory / "out")
    assert outputs["spans"] == local_tagger(TEXTS)
    assert (
        outputs["tags"]
        == local_tagger.model(**local_tagger.tokenizer(TEXTS[0], return_tensors="pt")).logits.argmax(2).tolist()
    )
    assert "".join(span["word"] for span in outputs["pos"]) == TEXTS[0]
    assert ("下个月", "ORG") in [(span["word"], span["entity_group"]) for span in outputs["forced"]]


@pytest.mark.parametrize("repo", ["user/trained", "user/model"])
def test_upload_has_no_private_data(hub, backbone, repo):
    files = hub.repos[repo]
    data = {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert {name for name in files if not name.endswith("_lebert.py")} == data | {"lexicon.json", "user_words.json"}
    private = [str(hub.directory), str(backbone), str(ROOT), *load_corpus(TRAIN_FILE).examples["text"]]
    everything = b"\n".join(files.values())
    assert [text for text in private if text.encode() in everything] == []


def test_card_has_provenance_and_runnable_example(hub):
    text = hub.repos["user/trained"]["README.md"].decode()
    scores = {result.metric_type: result.metric_value for result in ModelCard(text).data.eval_results}
    assert scores["f1"] == json.loads((hub.directory / "out/all_results.json").read_text())["eval_f1"]
    assert all(
        fact in text for fact in ("named entity", "`LOC`, `ORG`, `PER`", "`train.bio`, 297", "jieba", "backbone")
    )
    example = re.search("```python\n(.*?)```", text, re.DOTALL)[1]
    spans = LEBertPipeline.from_pretrained(hub.directory / "out")(re.search(r'tagger\("(.*)"\)', example)[1])
    printed = run_python("-c", example, **hub.isolated_options).splitlines()
    assert [line.split()[:2] for line in printed] == [[span["entity_group"], span["word"]] for span in spans]


def test_card_names_user_word_lists(hub):
    assert "customers.txt" not in hub.repos["user/trained"]["README.md"].decode()
    card = hub.repos["user/model"]["README.md"].decode()
    assert card.count("## Lexicon") == card.count("`customers.txt`: 1 word") == card.count("## Usage") == 1


def test_card_escapes_labels():
    tagger = make_tagger(["`<img src=x>", "a\n# b"])
    assert (
        "- Labels: `` `<img src=x> ``, `a # b`\n" in render_card(tagger.model.config, tagger.tokenizer, "user/x").text
    )


def test_card_keeps_credits_as_text_and_replaces_them_with_the_model(tmp_path):
    tagger, path = make_tagger(), tmp_path / "README.md"
    credits = ["<img src=x> ![a](https://b.example)\n# c", "- `d` & *e*", "12. f_g_"]
    tagger.config.provenance = {"license": "mit", "credits": credits, "limitations": ["Old"]}
    save_card(render_card(tagger.config, tagger.tokenizer, "user/x"), path, None)
    section = ModelCard.load(path).text.split("## Credits")[1].split("<!-- End")[0]
    items = "".join(f"<li>{html.escape(' '.join(text.split()))}</li>\n" for text in credits)
    assert MarkdownIt().render(section) == f"<ul>\n{items}</ul>\n" and ModelCard.load(path).data.license == "mit"
    path.write_text(path.read_text("utf-8").replace("credits. -->\n", "credits. -->\n- Mine\n"), encoding="utf-8")
    tagger.config.provenance = {"license": "cc0-1.0", "credits": ["New"]}
    save_card(render_card(tagger.config, tagger.tokenizer, "user/x"), path, path)
    text = ModelCard.load(path).text
    assert "- New\n" in text and "- Mine\n" in text and not any(old in text for old in ("img", "Old", "Limitations"))
    assert ModelCard.load(path).data.license == "cc0-1.0"


def test_builtin_model_is_pushed_with_its_added_words(hub):
    hub.run(
        "from lebert import load_tagger; tagger = load_tagger('zh-ner'); "
        "tagger.tokenizer.add_words({'蓝鲸快线': 'ORG'}); tagger.push_to_hub('user/builtin')"
    )
    files = hub.repos["user/builtin"]
    assert {"model.safetensors", "modeling_lebert.py", "lexicon.json"} <= files.keys() and "model.onnx" not in files
    assert "蓝鲸快线" in files["user_words.json"].decode() and b"license: cc-by-sa-4.0" in files["README.md"]


def test_push_without_tokenizer_is_refused():
    with pytest.raises(ValueError, match="pass tokenizer="):
        make_tagger().model.push_to_hub("user/x")


@pytest.mark.parametrize(
    "call",
    [
        "tagger.push_to_hub('user/public', private=True)",
        "tagger.tokenizer.push_to_hub('user/public', private=True)",
        "tagger.model.push_to_hub('user/public', tokenizer=tagger.tokenizer, private=True)",
        "tagger.tokenizer.save_pretrained('saved', push_to_hub=True, repo_id='user/public', private=True)",
        "tagger.save_pretrained('saved', push_to_hub=True, repo_id='user/public', private=True)",
        "main([*flags, '--output_dir', 'refused', '--hub_model_id', 'user/public', '--hub_private_repo', 'true'])",
    ],
)
def test_private_upload_to_public_repository_is_refused(hub, call):
    hub.repos["user/public"] = {}
    with pytest.raises(InputError, match="user/public exists and is public"):
        hub.run(f"tagger = make_tagger()\n{call}")
    assert hub.repos["user/public"] == {} and not list(hub.directory.glob("refused/*"))


def test_push_keeps_owner_text_and_metadata(hub):
    files = hub.repos["user/edited"] = dict(hub.repos["user/model"])
    card = (
        files["README.md"]
        .decode()
        .replace("---\n", "---\nlicense: mit\n", 1)
        .replace("- lebert\n", "- lebert\n- law\n")
    )
    card = card.replace("## Training\n", "## Training\n\nOn contracts.\n") + "\nAsk us for more lists.\n\n## Citation\n"
    files["README.md"] = card.replace("\n", "\r\n").encode()
    hub.run("make_tagger(['DRUG']).push_to_hub('user/edited', tags=['new'])")
    card = ModelCard(files["README.md"].decode())
    assert (card.data.license, card.data.tags, card.data.eval_results) == ("mit", ["lebert", "law", "ner", "new"], None)
    assert all(
        card.text.count(text) == 1 for text in ("On contracts.", "Ask us", "## Citation", "`DRUG`", "a test list")
    )
    assert not any(text in card.text for text in ("`LOC`", "customers.txt", "train.bio", "| validation |"))


def test_card_update_is_idempotent_and_appends_to_owner_card(trained, tmp_path):
    tagger, path = LEBertPipeline.from_pretrained(trained), tmp_path / "README.md"
    result = "  - task: {type: ner}\n    dataset: {name: mine, type: mine}\n    metrics: [{type: f1, value: 0.5}]\n"
    owner_text = "# Mine\n\n## Training\n\nBy us.\n"
    path.write_text(f"---\nlicense: mit\nmodel-index:\n- name: x\n  results:\n{result}---\n{owner_text}")
    contents = []
    for _ in range(2):
        save_card(render_card(tagger.model.config, tagger.tokenizer, "user/x"), path, path)
        contents.append(path.read_text(encoding="utf-8"))
    card = ModelCard(contents[0])
    assert contents[0] == contents[1] and card.text.startswith(owner_text) and "- Labels: `LOC`" in card.text
    assert [result.dataset_name for result in card.data.eval_results] == ["mine", *["train.bio"] * 3]


def test_push_deletes_replaced_weights_and_code(hub):
    files = hub.repos["user/sharded"] = hub.repos["user/model"] | {"card_lebert.py": b"", "train_lebert.py": b""}
    hub.run("make_tagger().push_to_hub('user/sharded', max_shard_size='50KB')")
    assert "model.safetensors.index.json" in files and "train_lebert.py" in files
    assert "model.safetensors" not in files and "card_lebert.py" not in files
    hub.run("make_tagger().push_to_hub('user/sharded')")
    assert [name for name in files if name.startswith("model") and "safetensors" in name] == ["model.safetensors"]


def test_model_push_uses_revision_and_token_of_load(hub):
    hub.run("""
import pickle
tagger = make_tagger()
tagger.push_to_hub("user/source", private=True, token="hf_source", revision="v1")
tagger.tokenizer.add_words({"甲乙": "ORG"})
tagger.push_to_hub("user/source", private=True, token="hf_source")
model = LEBertForTokenClassification.from_pretrained("user/source", revision="v1", token="hf_source")
tagger.push_to_hub("user/source", token="hf_source", revision="v1")
model.push_to_hub("user/copy")
assert b"hf_source" not in pickle.dumps(model)
""")
    assert "甲乙" in hub.repos["user/source"]["user_words.json"].decode()
    assert hub.repos["user/copy"]["user_words.json"] == b"[]"


def test_pull_request_against_branch(hub):
    hub.run("make_tagger().push_to_hub('user/reviewed', revision='dev', create_pr=True)")
    assert "config.json" in hub.revisions["user/reviewed", "refs/pr/1"]
    assert hub.repos["user/reviewed"] == hub.revisions["user/reviewed", "dev"] == {}


def test_malformed_repository_id_is_refused(hub):
    with pytest.raises(InputError, match="a/b/c"):
        hub.run("make_tagger().push_to_hub('a/b/c')")


def test_failed_save_creates_no_repository(hub):
    # An exported model's save_pretrained raises like this one.
    with pytest.raises(ZeroDivisionError):
        hub.run(
            "t = make_tagger()\nt.model.save_pretrained = lambda *args, **kwargs: 1 / 0\nt.push_to_hub('user/empty')"
        )
    assert "user/empty" not in hub.repos


def test_tokenizer_push_keeps_model_code(hub):
    old_code = {name: b"# an older release" for name in hub.repos["user/trained"] if name.endswith(".py")}
    files = hub.repos["user/old"] = hub.repos["user/trained"] | old_code
    hub.run("tokenizer.push_to_hub('user/old')\ntokenizer.push_to_hub('user/tokenizer')")
    assert {name: data for name, data in files.items() if name.endswith(".py")} == old_code
    assert "下个月" in files["user_words.json"].decode()
    assert "tokenization_lebert.py" in hub.repos["user/tokenizer"]
