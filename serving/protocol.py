"""The request body of the Hugging Face inference protocol for token classification, with the pipeline's options."""

from codecs import BOM_UTF8
from typing import NamedTuple, cast

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from lebert.files_lebert import InputError

type Text = str | list[str]  # a list of words, with `is_split_into_words`


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    # Not `str`: the tagger would read a string as the path of a file on the server.
    words: list[str] | dict[str, str | list[str] | None] | None = None
    label: str | None = None
    force: bool | None = None
    is_split_into_words: bool | None = None
    # Bounded, because the text repeats it between all words.
    delimiter: str | None = Field(None, max_length=8)
    ignore_labels: list[str] | None = None
    threshold: float | None = None
    batch_size: PositiveInt | None = None
    aggregation_strategy: str | None = None
    stride: int | None = None


class RequestBody(BaseModel):
    # The protocol's `options` object configures Hugging Face's own hosting, and has no effect here.
    model_config = ConfigDict(extra="forbid", strict=True)

    inputs: str | list[str] | list[list[str]]
    parameters: Parameters | None = None
    options: dict[str, object] | None = None


class TaggingRequest(NamedTuple):
    """`options_json` holds the tagger's keyword arguments; requests with equal values can share a batch."""

    texts: list[Text]
    is_single: bool
    options_json: str
    body_size: int


def parse_request(body: bytes) -> TaggingRequest:
    """Validate a JSON request body. Raises `InputError`, with a message that names the invalid field."""
    try:
        request = RequestBody.model_validate_json(body.removeprefix(BOM_UTF8))
    except ValidationError as error:
        detail = error.errors(include_input=False, include_url=False)[0]
        field_path = ".".join(map(str, detail["loc"][: 2 if detail["loc"][:1] == ("parameters",) else 1]))
        raise InputError(f"{field_path or 'request body'}: {detail['msg']}") from None
    inputs, parameters = request.inputs, request.parameters
    is_split = bool(parameters and parameters.is_split_into_words)
    depth = 0 if isinstance(inputs, str) else 2 if inputs and isinstance(inputs[0], list) else 1
    if depth - is_split not in (0, 1):
        raise InputError("inputs: a text is a list of words if and only if parameters.is_split_into_words is true")
    is_single = depth == is_split and (bool(inputs) or not is_split)
    options_json = parameters.model_dump_json(exclude_none=True) if parameters else "{}"
    return TaggingRequest(cast(list[Text], [inputs] if is_single else inputs), is_single, options_json, len(body))
