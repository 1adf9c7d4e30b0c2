"""The report page, in a real browser."""

import json
import random
import re

import pytest
from browser import browser  # noqa: F401
from factories import DEV_FILE
from playwright.sync_api import expect
from test_scoring import GOLD, PREDICTED, make_example, make_random_examples

from lebert.cli.main import main
from lebert.scoring import analyse
from lebert.scoring.alignment import align_examples
from lebert.scoring.analyses import compute_precision_recall_curve
from lebert.scoring.report import ScoredFile, render_report


def make_scored_file(gold, predicted, name="/private/directory/dev.txt", **options):
    metrics = {"file": name, "task": "ner", "mode": "lenient"} | analyse(gold, predicted, resamples=10, **options)
    return ScoredFile(metrics, align_examples(gold, predicted))


@pytest.fixture
def open_report(browser, tmp_path):  # noqa: F811
    """Opens a report. Any script error, blocked resource or request for another file fails the test."""
    path, page, errors = tmp_path / "page.html", browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))

    def open_page(*results):
        if results:
            path.write_bytes(render_report(results).encode())
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []


def get_marked_texts(page, side):
    return page.locator(f".errors .{side} mark").all_text_contents()


def test_scores_and_plots(open_report):
    page = open_report(make_scored_file(GOLD, PREDICTED, baseline=GOLD))
    assert page.locator(".overall dd").all_text_contents() == ["22.22", "20.00", "25.00"]
    assert page.locator(".length-plot circle").all_text_contents() == ["baseline: 100.00", "system: 22.22"]
    higher, lower = (circle.bounding_box()["y"] for circle in page.locator(".length-plot circle").all())
    assert higher < lower
    widths = [page.locator(f".{name} .bar").first.bounding_box()["width"] for name in ("system", "baseline")]
    assert widths[0] / widths[1] == pytest.approx(0.5, abs=0.01)
    assert "private" not in page.content()


def test_filters(open_report):
    page = open_report(make_scored_file(GOLD, PREDICTED))
    assert get_marked_texts(page, "gold") == ["北京大学", "上海", "李明"]
    page.select_option("[name=kind]", "boundary")
    assert get_marked_texts(page, "predicted") == ["北京", "大学"]
    page.click("[name=clear]")
    page.select_option("[name=label]", "PER")
    assert (get_marked_texts(page, "gold"), get_marked_texts(page, "predicted")) == (["李明"], ["见"])
    page.fill("[name=query]", "王芳")
    assert page.inner_text("[role=status]") == "1 to 2 of 2"
    page.select_option("[name=scope]", "spans")
    assert page.inner_text("[role=status]") == "No error matches"
    page.click("""[data-pair='["LOC","ORG"]']""")
    assert get_marked_texts(page, "gold") == get_marked_texts(page, "predicted") == ["上海"]


def test_markup_in_input_is_escaped(open_report, tmp_path):
    markup = "</script><!--<img src=x>\"'&amp;{{ 7*7 }}"
    text = f"😀𠮷{markup}王芳"
    gold, predicted = tmp_path / "<img src=x>.jsonl", tmp_path / "predicted"
    gold.write_text(json.dumps(make_example(text, (len(text) - 2, len(text), markup))))
    predicted.write_text(json.dumps(make_example(text, (1, 2, markup))))
    main(["score", str(gold), str(predicted), "--report", str(tmp_path / "page.html")])
    page = open_report()
    assert page.locator("img").count() == 0
    assert page.inner_text("h1") == gold.name
    assert page.locator(".labels tbody th").first.text_content() == markup
    assert page.locator(".errors .text").all_text_contents() == [text] * 4
    assert (get_marked_texts(page, "gold"), get_marked_texts(page, "predicted")) == (["王芳"], ["𠮷"])
    page.locator("[data-pair]").first.click()
    assert page.locator("mark").get_attribute("data-label") == markup


def test_nested_spans_in_a_long_text(open_report):
    text = "前" * 200 + "北京大学" + "后" * 200
    page = open_report(
        make_scored_file([make_example(text, (200, 202, "LOC"), (200, 204, "ORG"))], [make_example(text)])
    )
    assert get_marked_texts(page, "gold") == ["北京", "北京大学"]
    assert page.locator(".text").first.text_content() == f"…{text[140:264]}…"
    page.get_by_text("Full sentence").click()
    assert page.locator(".text").all_text_contents() == [text] * 3


def test_pagination_of_30000_errors(open_report):
    texts = [f"第{n}句话" for n in range(10_000)]
    page = open_report(
        make_scored_file(
            [make_example(t, (0, 1, "A"), (1, 2, "A"), (2, 3, "B")) for t in texts], list(map(make_example, texts))
        )
    )
    page.click(".next")
    assert page.inner_text("[role=status]") == "51 to 100 of 30,000"
    assert page.locator(".errors li").count() == 50
    page.fill("[name=query]", "第9999句")
    assert page.locator(".location").all_text_contents() == ["sentence 10000 · missed"] * 3
    assert page.is_disabled(".next") and page.is_disabled(".previous")


def test_one_section_per_file(open_report):
    no_spans = [make_example("好")]
    page = open_report(
        make_scored_file(GOLD, PREDICTED, "data/a/dev"), make_scored_file(no_spans, no_spans, "data/b/dev")
    )
    assert page.locator("h1").all_text_contents() == ["a/dev", "b/dev"]
    assert page.locator("[role=status]").all_text_contents() == ["1 to 4 of 4", "No errors"]


def get_listed_count(page):
    match = re.search(r"of (\d+)", page.inner_text("[role=status]"))
    return int(match[1]) if match else 0


def test_each_displayed_count_equals_length_of_its_list(open_report):
    rng = random.Random(0)
    page = open_report(make_scored_file(make_random_examples(rng, 40), make_random_examples(rng, 40)))

    def assert_kind_counts():
        for option in page.locator("[name=kind] option:not([value=''])").all():
            count = int(re.search(r"\((\d+)\)", option.text_content())[1])
            page.select_option("[name=kind]", option.get_attribute("value"))
            assert get_listed_count(page) == count

    page.select_option("[name=label]", "A")
    assert_kind_counts()
    cells = page.locator("[data-pair]").all()
    assert len(cells) == 6
    for cell in cells:
        cell.click()
        assert get_listed_count(page) == int(cell.inner_text())
        assert_kind_counts()


def test_confusion_cell_lists_each_span_of_one_error(open_report):
    page = open_report(
        make_scored_file([make_example("北京大学", (0, 4, "B"))], [make_example("北京大学", (0, 2, "A"), (2, 4, "A"))])
    )
    page.click("""[data-pair='[null,"A"]']""")
    assert page.locator("mark.selected").all_text_contents() == ["北京", "大学"]


def test_keyboard_focus_follows_navigation(open_report):
    texts = ["前" * 100 + "甲"] * 60
    gold = [make_example(text, (100, 101, "A")) for text in texts]
    page = open_report(make_scored_file(gold, list(map(make_example, texts))))
    page.locator("[data-pair]").press("Enter")
    expect(page.get_by_role("status")).to_be_focused()
    page.focus(".next")
    for _ in range(2):
        page.keyboard.press("Enter")
        assert page.inner_text("[role=status]") == "51 to 60 of 60 (A → no span)"
        expect(page.locator(".next")).to_be_focused()
    page.get_by_text("Full sentence").first.press("Enter")
    expect(page.locator(".errors li").first).to_be_focused()


def test_overflowing_table_shows_scroll_hint(open_report):
    page = open_report(make_scored_file(GOLD, PREDICTED, baseline=GOLD))
    hint = page.locator(".scroll:has(.labels)").get_by_text("Scroll sideways")
    expect(hint).to_be_hidden()
    page.set_viewport_size({"width": 360, "height": 700})
    expect(hint).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_scores_locations_and_curve_of_a_file(open_report, tmp_path):
    gold, predicted = tmp_path / "gold.bio", tmp_path / "predicted.jsonl"
    gold.write_text("王 B-PER\n好 O\n\n\n去 O\n京 B-LOC\n沪 B-LOC\n", encoding="utf-8")
    rows = [("王 好", [(0, 1, "PER", 0.95), (2, 3, "LOC", 0.25)]), ("去京沪", [(1, 2, "LOC", 0.6)])]
    keys = ("start", "end", "label", "score")
    records = [{"text": text, "spans": [dict(zip(keys, span, strict=True)) for span in spans]} for text, spans in rows]
    predicted.write_text("\n".join(map(json.dumps, records)))
    main(["score", str(gold), str(predicted), "--report", str(tmp_path / "page.html")])
    page = open_report()
    assert page.locator(".location").all_text_contents() == [
        "gold.bio:1 · sentence 1 · spurious · score 0.250",
        "gold.bio:5 · sentence 2 · missed",
    ]
    points = page.locator(".curve-plot .system circle")
    titles = points.all_text_contents()
    assert titles[3:5] == [
        "threshold 0.2: precision 66.67, recall 66.67",
        "threshold 0.3: precision 100.00, recall 66.67",
    ]
    assert titles[-1] == "threshold 0.95: precision 100.00, recall 33.33"
    low, high = points.first.bounding_box(), points.last.bounding_box()
    assert high["x"] < low["x"] and high["y"] < low["y"]
    assert str(tmp_path) not in page.content()


def test_no_curve_without_scores():
    assert compute_precision_recall_curve(align_examples(GOLD, PREDICTED)) == {}
    assert "By threshold" not in render_report([make_scored_file(GOLD, PREDICTED)])


def test_a_models_curve_equals_evaluation_at_each_threshold(open_report, trained, tmp_path, capsys):
    command = ["evaluate", str(trained), str(DEV_FILE), "--json"]
    main([*command, "--report", str(tmp_path / "page.html")])
    viterbi, page = json.loads(capsys.readouterr().out), open_report()
    rows = {row.split()[0]: row.split()[1:] for row in page.locator(".thresholds tbody tr").all_inner_texts()}
    assert int(rows["0.01"][3]) > viterbi["predicted"]
    for threshold in ("0.05", "0.8"):
        main([*command, "--threshold", threshold])
        metrics = json.loads(capsys.readouterr().out)
        assert rows[threshold][:3] == [f"{100 * metrics[name]:.2f}" for name in ("precision", "recall", "f1")]
