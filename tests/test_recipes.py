"""Each recipe trains on small files of its corpus's format, and the comparison records what it ran."""

import gzip
import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import compare
import pytest
from accuracy_tables import build_tables
from factories import DEV_FILE, ENTRIES, ROOT

from lebert import LEBertConfig
from lebert.train import main
from lebert.training.arguments import parse_arguments

WORDS = [("他", "PRON", "PN"), ("去", "VERB", "VV"), ("美國", "PROPN", "NR")]
BMES = "他 O\n去 O\n北 B-LOC\n京 M-LOC\n市 E-LOC\n\n"
TAGGED = " ".join(f"{word}_{tag}" for word, _, tag in WORDS) + "\n"
CONLLU = "".join(f"{n}\t{w}\t_\t{upos}\t{xpos}\t_\t0\tdep\t_\t_\n" for n, (w, upos, xpos) in enumerate(WORDS, 1)) + "\n"
UNIVERSAL_NER = "# text = 去北京\n1\t去\tO\t-\t-\n2\t北京\tB-LOC\t-\t-\n\n"
CORPORA = {
    "weibo": (BMES.replace("M-", "I-"), "ner", ["LOC"]),
    "resume": (BMES, "ner", ["LOC"]),
    "ontonotes4": (BMES, "ner", ["LOC"]),
    "msra": ("去\tO\n北\tB-LOC\n京\tI-LOC\n\n", "ner", ["LOC"]),
    "cluener": ('{"text": "去北京", "label": {"address": {"北京": [[1, 2]]}}}\n', "ner", ["address"]),
    "pku": ("他  去  美国  \r\n人民  来  \r\n", "cws", ["WORD"]),
    "msr": ("他  去  美国\r\n人民  来\r\n", "cws", ["WORD"]),
    "ctb6-cws": (TAGGED, "cws", ["WORD"]),
    "ctb5-pos": (TAGGED, "pos", ["NR", "PN", "VV"]),
    "ctb6-pos": (TAGGED, "pos", ["NR", "PN", "VV"]),
    **dict.fromkeys(["zh-ner-teacher", "zh-ner"], (UNIVERSAL_NER, "ner", ["LOC"])),
    **dict.fromkeys(["zh-pos-teacher", "zh-pos"], (CONLLU.replace("VERB", "CONJ"), "pos", ["CCONJ", "PRON", "PROPN"])),
    "ud1": (CONLLU, "pos", ["PRON", "PROPN", "VERB"]),
    "ud2": (CONLLU, "pos", ["NR", "PN", "VV"]),
}


@pytest.fixture
def run_recipes(backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lebert.lexicons.assembly.read_jieba_entries", lambda: list(ENTRIES))

    def run(corpus, *extra_flags):
        recipe, content = str(ROOT / f"recipes/{corpus}.yaml"), CORPORA[corpus][0].encode() * 6
        data = parse_arguments([recipe])[1]
        for path in map(Path, filter(None, [*(data.train_file or ()), data.validation_file, data.test_file])):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        main([recipe, *extra_flags, "--model_name_or_path", str(backbone), "--max_steps", "1", "--bf16", "false"])
        output_directory = tmp_path / "runs" / corpus
        return LEBertConfig.from_pretrained(output_directory), json.loads(
            (output_directory / "all_results.json").read_text()
        )

    return run


@pytest.mark.parametrize(
    "corpus",
    sorted(
        {path.stem for path in ROOT.glob("recipes/[!z]*")} - {"paper", "quickstart", "weibo-transfer", "weibo-ensemble"}
    ),
)
def test_each_recipe_trains(run_recipes, corpus):
    config, results = run_recipes(corpus)
    assert (config.task, config.span_labels) == CORPORA[corpus][1:]
    assert ("test_f1" in results) == (corpus != "cluener")


@pytest.mark.parametrize("name", ["zh-ner", "zh-pos"])
def test_compact_recipe_distils_its_teacher(run_recipes, tmp_path, name):
    (tmp_path / "raw").mkdir()
    for source in ("cmrc2018", "common-voice"):
        (tmp_path / f"raw/{source}.txt.gz").write_bytes(gzip.compress("美國人民在北京".encode()))
    run_recipes(f"{name}-teacher")
    config, results = run_recipes(name)
    assert (config.encoder_type, config.task, config.span_labels) == ("conv", *CORPORA[name][1:])
    assert "test_f1" in results and config.provenance["license"] == "cc-by-sa-4.0"


def test_transfer_recipe_continues_the_msra_model(run_recipes):
    run_recipes("msra"), run_recipes("weibo")
    main([str(ROOT / f"recipes/{name}.yaml") for name in ("weibo", "weibo-transfer")] + ["--max_steps", "1"])
    assert LEBertConfig.from_pretrained("runs/weibo-transfer").provenance["base_model"] == "msra"


def test_ensemble_recipe_distils_weibo_models(run_recipes):
    run_recipes("cluener"), run_recipes("weibo")
    recipes = [str(ROOT / f"recipes/{name}.yaml") for name in ("weibo", "weibo-ensemble")]
    main([*recipes, "--teacher", "runs/weibo", "runs/weibo", "--num_hidden_layers", "2", "--max_steps", "1"])
    assert LEBertConfig.from_pretrained("runs/weibo-ensemble").provenance["base_model"] == "weibo"


def test_paper_recipe_overrides_settings_and_do_predict_skips_test_split(run_recipes, tmp_path):
    (tmp_path / "vectors.txt").write_text("北京 1 2\n美国 3 4\n", encoding="utf-8")
    paper = str(ROOT / "recipes/paper.yaml")
    config, results = run_recipes("resume", paper, "--word_vectors", "vectors.txt", "--do_predict", "false")
    assert (config.adapter_type, config.classifier_dropout) == ("plain", 0.5)
    assert "eval_f1" in results and "test_f1" not in results


@pytest.fixture
def run_comparison(tmp_path):
    """Runs `compare.py` on the corpora and models in `tmp_path`, and returns its copy of docs/accuracy.md."""
    page = Path(shutil.copy(ROOT / "docs/accuracy.md", tmp_path))

    def run(*flags):
        paths = [tmp_path, "--runs", tmp_path / "runs", "--results", tmp_path, "--page", page]
        with patch.dict(os.environ):
            compare.main([*map(str, paths), *flags])
        return page.read_text(encoding="utf-8")

    return run


def test_comparison_records_each_run_once_and_updates_table(run_comparison, trained, tmp_path):
    (tmp_path / "weibo").mkdir()
    for split in ("train", "dev", "test"):
        shutil.copy(DEV_FILE, tmp_path / f"weibo/{split}.char.bmes")
    for system in ("lebert", "bert"):
        shutil.copytree(trained, tmp_path / f"runs/weibo-{system}-1")
    run_comparison()
    shutil.rmtree(tmp_path / "runs")
    page = run_comparison()

    result = json.loads((tmp_path / "results/weibo-lebert-1.json").read_text())
    expected = json.loads((trained / "all_results.json").read_text())["eval_f1"]
    assert result["dev_f1"] == result["test_f1"] == pytest.approx(expected)
    assert str(tmp_path) not in result["command"] and not (tmp_path / "runs").exists()
    (row,) = [line for line in page.splitlines() if "| weibo | lebert | 2 |" in line]
    assert f"| 70.75 | 1 | {100 * expected:.2f} |" in row and row.endswith("| +0.00 | +0.0% | 1.00 |")


def test_comparison_scores_two_stage_systems_and_corpora_that_lack_a_split(run_comparison, trained, tmp_path):
    for name in ("weibo/train.char.bmes", "weibo/dev.char.bmes", "weibo/test.char.bmes", "cluener/dev.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(CORPORA[name.partition("/")[0]][0] * 20, encoding="utf-8")
    (tmp_path / "msra").mkdir()
    for split in ("train", "test"):
        (tmp_path / f"msra/{split}.bio.gz").write_bytes(gzip.compress(DEV_FILE.read_bytes()))
    for name in ("msra-lebert", "cluener-bert", "cluener-lebert", "weibo-lebert-transfer", "weibo-bert-transfer"):
        shutil.copytree(trained, tmp_path / f"runs/{name}-1")
    for name in ("weibo-lebert-ensemble-1", *(f"weibo-lebert-{seed}" for seed in (1, 2, 3))):
        shutil.copytree(trained, tmp_path / "runs" / name)
    run_comparison("--corpora", "msra", "cluener", "--systems", "lebert")
    page = run_comparison("--systems", "lebert-transfer", "bert-transfer", "lebert-ensemble")

    results = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("results/*.json")}
    assert [len(results["msra-lebert-1"][f"{split}_counts"]) for split in ("dev", "test")] == [4, 40]
    assert "test_f1" not in results["cluener-lebert-1"] and "| cluener (dev) | lebert | 2 |" in page
    first, second = results["weibo-bert-transfer-1"]["command"].split(" && ")
    assert "cluener.yaml --fusion none" in first and "weibo.yaml recipes/weibo-transfer.yaml --fusion none" in second
    assert first.endswith("--output_dir $RUNS/cluener-bert-1") and "--model_name_or_path $RUNS/cluener-bert-1" in second
    *teacher_commands, student_command = results["weibo-lebert-ensemble-1"]["command"].split(" && ")
    teachers = [command.split()[-1] for command in teacher_commands]
    assert len(set(teachers)) == 3 and f"weibo-ensemble.yaml --seed 1 --teacher {' '.join(teachers)}" in student_command
    (row,) = [line for line in page.splitlines() if "| weibo | lebert-transfer | 2 |" in line]
    assert "| +0.00 |" in row


def test_published_tables_match_recorded_runs():
    page = (ROOT / "docs/accuracy.md").read_text(encoding="utf-8")
    for name, text in build_tables(ROOT / "benchmarks").items():
        assert f"<!-- {name} table -->\n{text}\n<!-- end" in page


@pytest.mark.parametrize(
    ("flags", "is_compared"),
    [
        ("--num_hidden_layers 4 --max_steps 9", True),
        ("--num_hidden_layers 4 --adapter_layers 1 2 --max_steps 9", True),
        ("--num_hidden_layers 4 --max_steps 9 --adapter_layers all", True),
        ("--num_hidden_layers 4 --adapter_layers 1 --max_steps 8", False),
    ],
)
def test_dev_run_is_compared_only_with_baseline_of_equal_flags(flags, is_compared, tmp_path):
    (tmp_path / "dev_results").mkdir()
    for system, settings, correct in [("bert", "--num_hidden_layers 4 --max_steps 9", 2), ("lebert", flags, 3)]:
        run = {"corpus": "weibo", "system": system, "settings": settings, "layers": 4, "seed": 1}
        run |= {f"dev_{name}": correct / 4 for name in ("f1", "strict_f1", "span_f1", "type_accuracy")}
        (tmp_path / f"dev_results/{system}.json").write_text(json.dumps(run | {"dev_counts": [[4, 4, correct]]}))
    assert ("| +25.00 | +50.0% |" in build_tables(tmp_path)["dev"]) == is_compared
