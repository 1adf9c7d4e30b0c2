import os
import random
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from html import unescape
from importlib.util import find_spec
from types import SimpleNamespace

import psutil
import pytest
from browser import browser  # noqa: F401
from factories import make_tagger, random_text
from playwright.sync_api import expect

from lebert.cli.main import main
from lebert.demo.rendering import MAX_LIST_CHARS, MAX_TEXT_CHARS, render_result

TEXT = "张海燕在南京的甲乙丙上班。"
MARKUP = "<img src=x onerror=window.ran=1></p>&lt;${window.ran=1}{{7}}`\\n"
needs_gradio = pytest.mark.skipif(find_spec("gradio") is None, reason="needs the demo extra")


def get_marked_spans(html, part="tagged"):
    """Return the (word, label) pairs that are marked in the paragraph of class `part`."""
    paragraph = re.search(f'<p class="{part}".*?</p>', html, re.S)
    return re.findall("<bdi>(.*?)</bdi>(?:<small>(.*?)</small>)?", paragraph[0] if paragraph else "", re.S)


def get_word_labels(spans, task="ner"):
    return [(span["word"], "" if task == "cws" else span["entity_group"]) for span in spans]


@pytest.mark.parametrize(("task", "labels"), [("ner", ["LOC", "PER"]), ("cws", ["WORD"]), ("pos", ["n", "v"])])
def test_result_contains_predicted_spans_and_complete_text(task, labels):
    tagger, rng, change_count = make_tagger(labels, task=task), random.Random(0), 0
    for force in [False, True] * 4:
        text = random_text(rng, 12) + "甲乙丙\n丁"
        html = render_result(tagger, text, f"甲乙丙 {labels[0]}", "", force)
        before, after = tagger(text), tagger(text, words={"甲乙丙": labels[0]}, force=force)
        assert get_marked_spans(html) == get_word_labels(after, task)
        for part, spans, others in [("added", after, before), ("removed", before, after)]:
            unscored = [span | {"score": 0} for span in others]
            assert get_marked_spans(html, part) == get_word_labels(
                [s for s in spans if s | {"score": 0} not in unscored], task
            )
        change_count += len(get_marked_spans(html, "added"))
        assert re.sub("<small>.*?</small>|<.*?>", "", re.search('<p class="tagged".*?</p>', html, re.S)[0]) == text
    assert change_count


@pytest.mark.parametrize(
    ("words", "label"),
    [
        ("甲乙丙 ORG", ""),
        ("\n甲乙丙\t12\torg\r\n", ""),
        ("标签,词\nORG,甲乙丙", ""),
        ("甲乙丙", "ORG"),
        ("甲乙丙 shop", "ORG"),
        ("北京 30 ns\n甲乙丙 4 ORG", ""),
    ],
)
def test_word_list_formats(words, label):
    assert ("甲乙丙", "ORG") in get_marked_spans(render_result(make_tagger(), TEXT, words, label, True))


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (TEXT, "北京 LOC\n\n\n甲乙 SHOP", "Your words, line 4: unknown label 'SHOP'; the model's labels are LOC, ORG"),
        (TEXT, "小米\n货拉拉 公司", "Your words, line 2: unknown label '公司'"),
        (TEXT, "小米\n北京\n货拉拉：SHOP", "Your words, line 3: unknown label 'SHOP'"),
        (TEXT, "北京\tLOC\n\tLOC", "Your words, line 2: the word is empty"),
        (TEXT, "北京\n" + "甲" * 65, "Your words, line 2: '甲甲甲甲甲甲甲甲甲甲甲甲'… has 65 characters"),
        ("甲" * (MAX_TEXT_CHARS + 1), "", "The text has 10,001 characters, and the limit is 10,000"),
        (TEXT, "甲" * (MAX_LIST_CHARS + 1), "The word list has 1,000,001 characters, and the limit is 1,000,000"),
    ],
    ids=["label", "Chinese label", "label after colon", "empty", "long word", "long text", "long list"],
)
def test_invalid_input_renders_error(text, words, message):
    html = render_result(make_tagger(), text, words, "", False)
    assert f'role="alert">{message}' in unescape(html) and not get_marked_spans(html)


def get_parsed_lines(html):
    rows = re.findall("<tr>(.*?)</tr>", html.partition('class="lines"')[2], re.S)[1:]
    return [re.findall("<td>(?:<bdi.*?>)?(.*?)<", row) for row in rows]


@pytest.mark.parametrize("line", ["甲乙丙 ORG", "甲乙丙：ORG", "甲乙丙: org", "甲乙丙\u3000ORG"])
def test_mixed_list_shows_each_line_without_warning(line):
    words = f'小米\n南京\n{line}\n\nNew York\n小米 SU7\n"王 芳"\nIT\n上班 ns'
    html = render_result(make_tagger(), TEXT + "new york with", words, "", True)
    assert get_parsed_lines(html) == [
        ["1", "小米", "any", "no"],
        ["2", "南京", "any", "yes"],
        ["3", "甲乙丙", "ORG", "yes"],
        ["5", "New York", "any", "yes"],
        ["6", "小米 SU7", "any", "no"],
        ["7", "王 芳", "any", "no"],
        ["8", "IT", "any", "no"],
        ["9", "上班", "any", "yes"],
    ]
    assert 'class="notice"' not in html and ("甲乙丙", "ORG") in get_marked_spans(html)


def test_title_with_colon_is_one_word():
    html = render_result(make_tagger(), TEXT, "小米\n哈利波特：魔法石", "", False)
    assert get_parsed_lines(html)[1] == ["2", "哈利波特：魔法石", "any", "no"]


def test_absent_words_are_not_reported_as_overridden():
    html = render_result(make_tagger(), TEXT, "小米 ORG", "", False)
    assert "None of your words occurs" in html and "override" not in html


def test_long_list_shows_occurring_words():
    html = render_result(make_tagger(), TEXT, "".join(f"词{index}\n" for index in range(500)) + "南京", "LOC", False)
    rows = get_parsed_lines(html)
    assert (len(rows), rows[-1]) == (100, ["501", "南京", "LOC", "yes"]) and "1 of 501" in html


def test_notice_is_rendered_and_not_logged(caplog):
    html = render_result(make_tagger(), TEXT, "北京\t30\n甲乙丙\t3x", "ORG", True)
    assert "Your words, line 2: 1 malformed count" in html and ("甲乙丙", "ORG") in get_marked_spans(html)
    assert "3x" not in caplog.text


@pytest.mark.parametrize("text", ["", " \n", None])
def test_empty_text_renders_prompt(text):
    assert "Type some Chinese text." in render_result(make_tagger(), text, None, None, False)


def test_lone_surrogate_renders_replacement_character():
    assert "北\ufffd京" in re.sub(
        "<small>.*?</small>|<.*?>", "", unescape(render_result(make_tagger(), "北\ud83d京", "", "", False))
    )


def test_missing_gradio_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    with pytest.raises(SystemExit, match=r'^lebert: error: the demo needs Gradio; run `pip install "\.\[demo\]"`.*$'):
        main(["demo", "model"])


def test_help_imports_neither_torch_nor_gradio():
    command = [sys.executable, "-X", "importtime", "-c", "from lebert.cli.main import main; main()", "demo", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--port" in process.stdout and "argparse" in imported and not imported & {"torch", "gradio"}


@needs_gradio
def test_unavailable_port_error_names_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for port in (listener.getsockname()[1], 70000):
            with pytest.raises(SystemExit, match=f"cannot listen on port {port}: .*--port"):
                main(["demo", "model", "--port", str(port)])


@pytest.fixture(scope="module")
def demo(trained, tmp_path_factory):
    """Runs `lebert demo` with variables that would expose a plain Gradio app, and a proxy that accepts no request."""
    directory = tmp_path_factory.mktemp("working")
    (directory / "private.txt").write_text("private")
    (directory / "staff.txt").write_text("丁丁丁 PER", encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        settings = {f"GRADIO_{name}": "True" for name in ("SHARE", "ANALYTICS_ENABLED", "SSR_MODE", "VIBE_MODE")}
        settings |= {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(directory)}
        settings |= {"GRADIO_ROOT_PATH": proxy_url, "http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": ""}
        flags = ["demo", trained, "--port", "0", "--words", "staff.txt", "--force"]
        command = [sys.executable, "-c", "from lebert.cli.main import main; main()", *flags]
        environment = os.environ | settings | {"HF_HUB_OFFLINE": "0"}
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"http\S+", process.stdout.readline())[0]
                yield SimpleNamespace(url=url, pid=process.pid, directory=directory, proxy=proxy)
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 0
            finally:
                process.kill()


@pytest.fixture
def open_page(browser):  # noqa: F811
    """Opens the page in a new browser context. A script error or a request to another host fails the test."""
    errors = []
    with ExitStack() as contexts:

        def open_page(url, **options):
            page = contexts.enter_context(browser.new_context(**options)).new_page()
            other_origin = re.compile(f"^(?!{re.escape(url)})")
            page.route(other_origin, lambda route: (errors.append(route.request.url), route.abort()))
            page.on("pageerror", errors.append)
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.goto(url)
            page.locator(".tagged").wait_for()
            return page

        expect.set_options(timeout=30_000)
        yield open_page
    assert not errors


def get_textbox(page, label):
    return page.get_by_role("textbox", name=re.compile(f"^{label}"))


def fill_inputs(page, text, words):
    get_textbox(page, "Text").fill(text)
    get_textbox(page, "Your words").fill(words)


def expect_spans(page, spans):
    expect(page.locator(".tagged mark")).to_have_text([span["word"] + span["entity_group"] for span in spans])


@needs_gradio
def test_word_lists_are_isolated_between_clients(demo, open_page, tagger):
    # Without the Content-Security-Policy, a request to another host is recorded instead of blocked.
    first, second = open_page(demo.url), open_page(demo.url, bypass_csp=True)
    fill_inputs(first, TEXT, "甲乙丙 PER")
    fill_inputs(second, TEXT, "上班")
    first.get_by_label("Rules, not hints").check()
    second.get_by_label("Rules, not hints").check()
    second.get_by_label("Label for all words").click()
    second.get_by_role("option", name="LOC").click()
    for page, word, label in [(first, "甲乙丙", "PER"), (second, "上班", "LOC")]:
        explained = tagger.explain(TEXT, words={word: label}, force=True)
        expect_spans(page, explained["spans"])
        [weight] = {m["weight"] for span in explained["spans"] for m in span["matches"] if m["kind"] == "rule"}
        expect(page.locator(".match.rule")).to_have_text([f"{word} your list, rule for {label} {weight:.2f}"])
        expect(page.locator(".added")).to_contain_text(word + label)

    fill_inputs(first, TEXT, "北京 LOC\n甲乙丙 SHOP")
    expect(first.get_by_role("alert")).to_contain_text("line 2: unknown label 'SHOP'")
    fill_inputs(first, TEXT, "")
    expect_spans(first, tagger(TEXT))
    expect(first.locator(".match.rule")).to_have_count(0)
    expect(second.locator(".added")).to_contain_text("上班LOC")

    fill_inputs(first, "丁丁丁", "")
    expect(first.locator(".match.rule")).to_contain_text("丁丁丁 staff.txt, rule for PER")
    expect(first.locator("#heading")).to_contain_text("1 word(s) from staff.txt")


@needs_gradio
def test_markup_in_input_is_escaped(demo, open_page):
    page = open_page(demo.url, bypass_csp=True)
    page.get_by_label("Rules, not hints").check()
    fill_inputs(page, f"{MARKUP}在{MARKUP}", f"word\tlabel\n{MARKUP}\tORG")
    expect(page.locator(".tagged")).to_contain_text(f"{MARKUP}ORG在")
    expect(page.locator(".match.rule bdi")).to_have_text([MARKUP] * 2)
    fill_inputs(page, TEXT, f"word\tlabel\n甲\t{MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text(repr(MARKUP))
    assert page.locator("#result img").count() == 0 and page.evaluate("window.ran") is None


@needs_gradio
def test_server_exposes_only_page_routes_on_loopback(demo):
    import httpx

    with httpx.Client(base_url=demo.url, trust_env=False, timeout=30) as client:
        assert "default-src 'self'" in client.get("/").headers["Content-Security-Policy"]
        assert client.get("/config").json()["analytics_enabled"] is False
        assert client.get("/", headers={"Host": "another.test"}).status_code == 400
        for path in (demo.directory / "private.txt", "private.txt", demo.url):
            assert client.get(f"/gradio_api/file={path}").status_code == 404
        assert client.post("/gradio_api/upload", files={"files": b"text"}).status_code == 404
    process = psutil.Process(demo.pid)
    assert [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
    assert not process.children()
    assert not select.select([demo.proxy], [], [], 0)[0], "the server called another host"
    assert sorted(path.name for path in demo.directory.iterdir()) == ["private.txt", "staff.txt"]


@contextmanager
def serve_in_thread(tagger, model_name="model", port=0):
    """Yields the port of a demo server that runs in this process."""
    import uvicorn

    from lebert.demo.server import build_app

    server = uvicorn.Server(
        uvicorn.Config(build_app(tagger, model_name), log_level="error", timeout_graceful_shutdown=1)
    )
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@needs_gradio
def test_segmentation_model_without_hint_support(open_page):
    tagger = make_tagger(["WORD"], task="cws", fusion="none")
    with serve_in_thread(tagger, MARKUP[:30]) as port:
        page = open_page(f"http://127.0.0.1:{port}/")
        expect(page.locator("#heading")).to_contain_text(f"Word segmentation, by {MARKUP[:30]}")
        expect(page.get_by_label("Rules, not hints")).to_be_checked()
        expect(page.get_by_label("Rules, not hints")).to_be_disabled()
        expect(page.get_by_label("Label for all words")).to_be_hidden()
        fill_inputs(page, TEXT, "的甲乙丙")
        expect(page.locator(".match")).to_have_text(["的甲乙丙 your list, rule"])
        words = [span["word"] for span in tagger(TEXT, words=["的甲乙丙"], force=True)]
        expect(page.locator(".tagged mark")).to_have_text(words)
        page.close()


@needs_gradio
def test_inputs_persist_across_reload_and_reconnect(browser):  # noqa: F811
    with serve_in_thread(make_tagger()) as port, browser.new_context() as context:
        page, other_tab = context.new_page(), context.new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        page.locator(".tagged").wait_for()
        fill_inputs(page, TEXT, "甲乙丙")
        page.get_by_label("Rules, not hints").check()
        page.get_by_label("Label for all words").click()
        page.get_by_role("option", name="PER").click()
        page.locator(".match.rule", has_text="PER").wait_for()
        page.reload()
        page.locator(".match.rule", has_text="甲乙丙 your list, rule for PER").wait_for()

        # Gradio reloads the page when it reconnects after a broken event stream.
        page.route("**/queue/data*", lambda route: route.abort(), times=1)
        with page.expect_navigation():
            get_textbox(page, "Your words").fill("甲乙")
            page.get_by_text("Connection to the server was lost").wait_for()
            get_textbox(page, "Your words").fill("上班")
        page.locator(".match.rule", has_text="上班 your list, rule for PER").wait_for()
        expect(get_textbox(page, "Text")).to_have_value(TEXT)

        other_tab.goto(page.url)
        other_tab.locator(".tagged").wait_for()
        expect(get_textbox(other_tab, "Your words")).to_be_empty()


@needs_gradio
def test_input_method_composition(open_page):
    tagger = make_tagger()
    with serve_in_thread(tagger) as port:
        page = open_page(f"http://127.0.0.1:{port}/")
        fill_inputs(page, "在", "")
        textbox, session = get_textbox(page, "Text"), page.context.new_cdp_session(page)
        textbox.focus()
        for preedit in ["b", "bei", "bei jing"]:
            session.send("Input.imeSetComposition", {"text": preedit, "selectionStart": 0, "selectionEnd": 0})
            # A response that arrives during the composition must not commit the pre-edit text.
            page.wait_for_function(
                f"[...document.querySelectorAll('.tagged')].some(p => p.textContent.includes('{preedit[-1]}'))"
            )
            expect(textbox).to_have_value("在" + preedit)
        session.send("Input.insertText", {"text": "北京"})
        expect(textbox).to_have_value("在北京")
        expect(page.locator(".tagged")).to_contain_text("京")
        expect_spans(page, tagger("在北京"))
        page.reload()
        expect(get_textbox(page, "Text")).to_have_value("在北京")
        page.close()
