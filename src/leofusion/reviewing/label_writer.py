"""Appends to the labels file, so that a label is on the disk before the page moves on."""

import os
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from ..data.questions import faults_named
from ..data.review_log import Entry, is_review_log, is_torn, read_review_log
from ..records.runs import write_whole, writing


class LabelWriter:
    """Holds a lock until it is closed. The file itself is opened for each write, as an editor may replace it."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or path.suffix.lower() != ".jsonl":
            raise ValueError(f"--out names a JSON Lines file, such as labels.jsonl, not {path}.")
        if path.exists() and not is_review_log(path):
            raise FileExistsError(f"{path} exists, and `review` did not write it; choose another --out.")
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(f"{path}.lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise ValueError(f"Another review is writing {path}.") from None

    def close(self) -> None:
        self._lock.release()

    def read(self) -> dict[str, Entry]:
        with faults_named(str(self.path)):
            return read_review_log(self.path) if self.path.exists() else {}

    def append(self, lines: bytes) -> None:
        is_new = not self.path.exists()
        with writing(self.path):
            file = self.path.open("ab+", buffering=0)
        with file:
            write_whole(file, _mend_end(file) + lines)
            with writing(self.path):
                os.fsync(file.fileno())
        if is_new and os.name == "posix":
            _sync_folder(self.path.parent)


def _mend_end(file: BinaryIO) -> bytes:
    """Drop a line that was cut short. Give the line break that an editor left off a whole one."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read() in (b"", b"\n"):
        return b""
    file.seek(0)
    _, _, last = file.read().rpartition(b"\n")
    if not is_torn(last):
        return b"\n"
    file.truncate(size - len(last))
    return b""


def _sync_folder(folder: Path) -> None:
    """A new file outlasts a power cut only once its name does."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        pass  # Some network file systems cannot, and the label itself is written.
    finally:
        os.close(descriptor)
