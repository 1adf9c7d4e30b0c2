"""Dynamic batching: the requests that arrive during one model call form the next batch."""

import asyncio
import json
import logging
import traceback
from collections import defaultdict, deque
from concurrent.futures import Executor
from itertools import islice

from lebert.files_lebert import InputError
from lebert.inference_lebert import Tagger

from .protocol import TaggingRequest

logger = logging.getLogger(__name__)

# Every request in a batch waits for the complete batch, so this bounds the latency that batching adds.
MAX_BATCH_BYTES = 1 << 15

type Reply = tuple[int, bytes]  # an HTTP status and a JSON body


def encode_json(value: object) -> bytes:
    """Return `value` as compact UTF-8 JSON."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


class RequestBatcher:
    """Runs `tagger` on `executor`, one batch at a time. A request never waits for others to arrive."""

    def __init__(self, tagger: Tagger, executor: Executor) -> None:
        self.tagger, self.executor = tagger, executor
        self._queue: deque[tuple[TaggingRequest, asyncio.Future[Reply]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def submit_request(self, request: TaggingRequest) -> Reply:
        """Queue `request`, and return its reply."""
        future = asyncio.get_running_loop().create_future()
        self._queue.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        while self._queue:
            batch = [self._queue.popleft()]
            batch_size = batch[0][0].body_size
            while self._queue and (batch_size := batch_size + self._queue[0][0].body_size) <= MAX_BATCH_BYTES:
                batch.append(self._queue.popleft())
            requests = [request for request, _ in batch]
            replies = await asyncio.get_running_loop().run_in_executor(self.executor, self._tag_batch, requests)
            for (_, future), reply in zip(batch, replies, strict=True):
                if not future.cancelled():
                    future.set_result(reply)

    def _tag_batch(self, requests: list[TaggingRequest]) -> list[Reply]:
        groups = defaultdict(list)
        for request in requests:
            groups[request.options_json].append(request)
        replies = {options_json: iter(self._tag_group(group)) for options_json, group in groups.items()}
        return [next(replies[request.options_json]) for request in requests]

    def _tag_group(self, requests: list[TaggingRequest]) -> list[Reply]:
        """Tag requests with equal options in one call."""
        try:
            texts = (text for request in requests for text in request.texts)
            results = self.tagger(texts, **json.loads(requests[0].options_json))
            return [
                (200, encode_json(next(results) if r.is_single else [*islice(results, len(r.texts))])) for r in requests
            ]
        except InputError as error:
            # The texts are validated already, so the cause is in the options that these requests share.
            return [(400, encode_json({"error": str(error)}))] * len(requests)
        except Exception as error:
            if len(requests) > 1:
                return [reply for request in requests for reply in self._tag_group([request])]
            # The exception's message is omitted, because it can contain the text.
            stack = "".join(traceback.format_tb(error.__traceback__))
            logger.error("inference failed with %s:\n%s", type(error).__name__, stack)
            return [(500, encode_json({"error": "internal server error"}))]
