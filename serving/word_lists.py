"""Reloads the server's `--words` files when they change."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lebert.features_lebert import CharEncoder
from lebert.files_lebert import InputError

logger = logging.getLogger(__name__)


class WordListReloader:
    """Keeps the user dictionary of `tokenizer` equal to its initial words plus those of the files at `paths`.

    `label` and `force` are as in `add_words`. The constructor loads the files, and raises if one is invalid.
    """

    def __init__(self, tokenizer: CharEncoder, paths: Sequence[str], label: str | None, force: bool) -> None:
        self.tokenizer, self.paths, self.label, self.force = tokenizer, paths, label, force
        self.is_current = True
        self._initial_dictionary = tokenizer.user_dictionary
        self._loaded_version = self._polled_version = self._get_version()
        self._load_files()

    def poll_files(self) -> None:
        """Reload the files if they changed, and are the same as at the previous poll: a writer may not be finished."""
        previous_version, self._polled_version = self._polled_version, self._get_version()
        if self._loaded_version != self._polled_version == previous_version:
            self._loaded_version = previous_version
            try:
                self._load_files()
            except (InputError, OSError) as error:
                self.is_current = False
                logger.warning("%s; the previous word lists stay in use", error)
            else:
                self.is_current = True
                logger.info("reloaded %s", ", ".join(self.paths))

    def _load_files(self) -> None:
        dictionary = self._initial_dictionary
        for path in self.paths:
            dictionary = dictionary.with_entries(self.tokenizer.create_entries(path, self.label, self.force, None, ""))
        # One assignment of an immutable value, so that a concurrent batch uses either all old or all new words.
        self.tokenizer.user_dictionary = dictionary

    def _get_version(self) -> list[tuple[int, int, int] | None]:
        return list(map(_get_file_version, self.paths))


def _get_file_version(path: str) -> tuple[int, int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
