"""Writes texts with spans in the import formats of doccano, Label Studio and brat."""

import json
import logging
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from tempfile import TemporaryFile

from lebert.corpora.brat import escape_label
from lebert.corpora.examples import Example, Span
from lebert.corpora.layouts import UTF16_MARKER
from lebert.corpora.writing import format_json_line
from lebert.files_lebert import InputError

logger = logging.getLogger(__name__)

type Fields = Mapping[str, object]
# A span's parts between the characters at which brat ends a line of an .ann file.
_FRAGMENT = re.compile(r"\S(?:[^\n-\r\x1c-\x1e\x85\u2028\u2029]*\S)?")


class AnnotationWriter(ABC):
    """Call `write_example` for each example and then `finish_output`. Each returns the text for standard output."""

    # The tool uses these names, so a field that has one gets the prefix `source_`.
    reserved_fields: frozenset[str] = frozenset()

    def __init__(self) -> None:
        self.example_count = 0
        self.labels: set[str] = set()
        self.warning_counts: Counter[str] = Counter()

    def write_example(self, example: Example, fields: Fields) -> str:
        """Write `example` with its record's other `fields`."""
        if not example["text"].strip():
            self.warning_counts["blank texts skipped"] += 1
            return ""
        self.example_count += 1
        self.labels.update(span["label"] for span in example["spans"])
        renamed = {self._get_field_name(name, fields): value for name, value in fields.items()}
        return self._write_record(example["text"], example["spans"], renamed)

    def finish_output(self) -> Iterable[str]:
        """Complete the output, and log the warnings."""
        for description, count in self.warning_counts.items():
            logger.warning("%s: %d", description, count)
        return self._write_end()

    def _get_field_name(self, name: str, fields: Fields) -> str:
        if name not in self.reserved_fields:
            return name
        new_name = f"source_{name}"
        while new_name in fields:
            new_name = f"source_{new_name}"
        self.warning_counts[f"records whose field {name!r} is reserved, and written as {new_name!r}"] += 1
        return new_name

    @abstractmethod
    def _write_record(self, text: str, spans: list[Span], fields: Fields) -> str: ...

    @abstractmethod
    def _write_end(self) -> Iterable[str]: ...


class DoccanoWriter(AnnotationWriter):
    """JSON lines for a sequence labeling project. Offsets count UTF-16 code units, as doccano's editor does.

    doccano's importer turns a missing or null field into NaN, which its database rejects. So records are held in a
    temporary file until all field names are known, and then such a field is written as an empty string.
    """

    reserved_fields = frozenset(
        ["text", "label", "data", "entities", "Comments", "filename", "upload_name", "example_uuid", UTF16_MARKER]
    )

    def __init__(self) -> None:
        super().__init__()
        self.empty_record: dict[str, object] = {}
        self.record_file = TemporaryFile("w+", encoding="ascii")  # noqa: SIM115

    def _write_record(self, text: str, spans: list[Span], fields: Fields) -> str:
        pair_indices = [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]
        labels = [
            [*(offset + bisect_left(pair_indices, offset) for offset in (span["start"], span["end"])), span["label"]]
            for span in spans
        ]
        record = {**fields, "text": text, "label": labels, UTF16_MARKER: True}
        self.empty_record |= dict.fromkeys(record, "")
        values = {name: value for name, value in record.items() if value is not None}
        print(json.dumps(values, default=float), file=self.record_file)
        return ""

    def _write_end(self) -> Iterable[str]:
        with self.record_file as lines:
            lines.seek(0)
            # ASCII, because doccano's encoding detection can take UTF-8 for a single-byte encoding.
            yield from (json.dumps(self.empty_record | json.loads(line)) + "\n" for line in lines)


class LabelStudioWriter(AnnotationWriter):
    """A JSON array of tasks. Spans are the predictions of `model_version`, or annotations if that is None."""

    reserved_fields = frozenset(["text"])

    def __init__(self, model_version: str | None) -> None:
        super().__init__()
        self.model_version = model_version

    def _write_record(self, text: str, spans: list[Span], fields: Fields) -> str:
        results = [self._build_result(number, text, span) for number, span in enumerate(spans, 1)]
        task: dict[str, object] = {"data": {**fields, "text": text}}
        if self.model_version is None:
            task["annotations"] = [{"result": results}]
        else:
            score = min((span["score"] for span in spans if "score" in span), default=1.0)
            task["predictions"] = [{"model_version": self.model_version, "score": score, "result": results}]
        return ("[\n" if self.example_count == 1 else ",\n") + format_json_line(task).rstrip("\n")

    @staticmethod
    def _build_result(number: int, text: str, span: Span) -> dict[str, object]:
        start, end = span["start"], span["end"]
        value = {"start": start, "end": end, "text": text[start:end], "labels": [span["label"]]}
        result = {"id": f"span{number}", "from_name": "label", "to_name": "text", "type": "labels", "value": value}
        return result | ({"score": span["score"]} if "score" in span else {})

    def _write_end(self) -> Iterable[str]:
        labels = "".join(f'<Label value="{escape(label)}"/>' for label in sorted(self.labels))
        config = f'<View><Labels name="label" toName="text">{labels}</Labels><Text name="text" value="$text"/></View>'
        logger.info("the Label Studio project needs this labeling config: %s", config)
        return ["\n]\n" if self.example_count else "[]\n"]


class BratWriter(AnnotationWriter):
    """A collection in `directory`: a .txt and an .ann file for each text, and a .json file with its other fields."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        # brat edits its files in place, so an existing collection can hold the only copy of the corrections.
        if directory.exists() and any(directory.iterdir()):
            raise InputError(f"{directory}: the directory is not empty; give a new one as --output_dir")
        self.directory = directory

    def _write_record(self, text: str, spans: list[Span], fields: Fields) -> str:
        lines = []
        for number, span in enumerate(spans, 1):
            fragments = list(_FRAGMENT.finditer(text, span["start"], span["end"]))
            offsets = ";".join(f"{match.start()} {match.end()}" for match in fragments)
            lines.append(f"T{number}\t{escape_label(span['label'])} {offsets}\t{' '.join(m[0] for m in fragments)}\n")
            if len(fragments) > 1:
                self.warning_counts["spans with a line break, written as one fragment per line"] += 1
        self._write_file(f"{self.example_count:06d}.txt", text)
        self._write_file(f"{self.example_count:06d}.ann", "".join(lines))
        if fields:
            self._write_file(f"{self.example_count:06d}.json", format_json_line(fields))
        return ""

    def _write_end(self) -> Iterable[str]:
        names = {escape_label(label): " ".join(label.replace("|", " ").split()) for label in sorted(self.labels)}
        types = "".join(f"{name}\n" for name in names)
        self._write_file("annotation.conf", f"[entities]\n{types}[relations]\n[events]\n[attributes]\n")
        displayed = "".join(f"{name} | {label or name}\n" for name, label in names.items())
        self._write_file("visual.conf", f"[labels]\n{displayed}[drawing]\n")
        return []

    def _write_file(self, name: str, content: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        # A lone surrogate becomes one question mark, which keeps the offsets.
        (self.directory / name).write_bytes(content.encode(errors="replace"))
