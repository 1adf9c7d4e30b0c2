"""The Gradio layout. The server is stateless: each request contains the text and the word list."""

import json
from functools import partial
from html import escape
from importlib.resources import files
from pathlib import Path

import gradio as gr

from lebert.demo.rendering import MAX_LIST_CHARS, MAX_TEXT_CHARS, render_result
from lebert.hub_lebert import count_user_words
from lebert.inference_lebert import Tagger

TASK_NAMES = {"ner": "Named entities", "cws": "Word segmentation", "pos": "Words and parts of speech"}
DEFAULT_TEXT = "记者林晓岚昨天从杭州出发，到北京大学采访。"


def build_page(tagger: Tagger, model_name: str) -> gr.Blocks:
    """Return the page for `tagger`, with `model_name` in its heading."""
    with gr.Blocks(title="LEBERT", analytics_enabled=False) as page:
        gr.HTML(_render_heading(tagger, model_name), padding=False, elem_id="heading")
        with gr.Row():
            with gr.Column(scale=1, elem_id="inputs"):
                inputs = _build_controls(tagger)
            with gr.Column(scale=2):
                result = gr.HTML(padding=False, elem_id="result")
        page.load(None, inputs, inputs, js=_build_restore_script(tagger))
        gr.on(
            [page.load, *(control.change for control in inputs)],
            partial(render_result, tagger),
            inputs,
            result,
            api_name="tag",
            trigger_mode="always_last",
            show_progress="hidden",
            concurrency_limit=2,
        )
    return page


def _build_restore_script(tagger: Tagger) -> str:
    function = files(__package__).joinpath("restore_inputs.js").read_text(encoding="utf-8")
    model_settings = json.dumps([tagger.tokenizer.labels, tagger.tokenizer.accepts_hints])
    return f"(...defaults) => ({function})(defaults, ...{model_settings})"


def _render_heading(tagger: Tagger, model_name: str) -> str:
    sentences = [f"{TASK_NAMES[tagger.config.task]}, by {Path(model_name).name or model_name}."]
    word_counts = count_user_words(tagger.tokenizer)
    sentences += [f"Already added: {count:,} word(s) from {name}." for name, count in word_counts.items()]
    return f"<h1>LEBERT</h1><p>{escape(' '.join(sentences))}</p>"


def _build_controls(tagger: Tagger) -> list[gr.Textbox | gr.Dropdown | gr.Checkbox]:
    labels, accepts_hints = tagger.tokenizer.labels, tagger.tokenizer.accepts_hints
    has_labels = tagger.config.task != "cws"
    text = gr.Textbox(DEFAULT_TEXT, label="Text", info=f"Up to {MAX_TEXT_CHARS:,} characters.", lines=3, max_lines=10)
    list_format = "One per line, with or without a label" if has_labels else "One per line"
    words = gr.Textbox(
        label="Your words",
        info=f"{list_format}; or paste CSV, TSV or a jieba dictionary. Up to {MAX_LIST_CHARS:,} characters.",
        placeholder=f"呼伦贝尔 {labels[0]}" if has_labels else "呼伦贝尔",
        lines=4,
        max_lines=10,
    )
    choices = [("(as each line says)", ""), *zip(labels, labels, strict=True)]
    label = gr.Dropdown(choices, value="", label="Label for all words", visible=has_labels, elem_id="label")
    force = gr.Checkbox(
        not accepts_hints,
        label="Rules, not hints",
        info="A hint is a soft constraint that depends on the context; a rule is a hard constraint."
        if accepts_hints
        else "This model was not trained with hints, so your words are always rules.",
        interactive=accepts_hints,
        elem_id="force",
    )
    return [text, words, label, force]
