"""An append-only file of finished rows, from which a killed run goes on."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from filelock import FileLock, Timeout

from ..configuration.configuration_v3fusion import WORDING, Json, MemberConfig, member_from_format_1
from .runs import write_whole, writing

FORMAT_VERSION = 3
HEADER_START = b'{"format_version": '
OUTPUT_START = b'{"output": '


class Journal[T]:
    """JSON Lines: a header with the run's settings, then entries that each name their row and its fingerprint.

    A row's latest entry counts. Only offsets stay in memory. A line may also name the digest of an output file.

    Attributes:
        outputs: Those digests: of the files that this run wrote.
        has_later_rows: Whether it holds rows beyond those of this run.
    """

    def __init__(
        self,
        path: Path,
        settings: Json | None,
        fingerprints: Sequence[str],
        remedy: str,
        afresh: bool = False,
        by_content: bool = False,
    ) -> None:
        """Open or start a journal. With `settings=None`, take those that it has. `remedy` ends each refusal.

        One that is begun `afresh` keeps what it had until there is something new to write. One that is begun
        `by_content` finds a row by its fingerprint alone, so rows may come and go between runs.
        """
        self.path = path
        self._fingerprints = fingerprints
        self.by_content = by_content
        self._remedy = remedy
        self._offsets: dict[int, int] = {}
        self.has_later_rows = False
        self.outputs: set[str] = set()
        self.settings: Json = json.loads(json.dumps(settings or {}))
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(f"{path}.lock", timeout=0))
            except Timeout:
                raise ValueError(f"Another run is writing {path}.") from None
            self._file = stack.enter_context(path.open("ab", buffering=0))
            self._end = 0 if afresh else self._recover()
            self._is_begun = False
            self._reader = stack.enter_context(path.open("rb"))
            self.close = stack.pop_all().close

    def _recover(self) -> int:
        """Find the finished rows, and return how many bytes to keep: none without a row, since nothing is at stake."""
        with self.path.open("rb") as file:
            header = file.readline()
            if not HEADER_START.startswith(header[: len(HEADER_START)]):
                raise ValueError(f"{self.path} is not a journal. {self._remedy}")
            end = len(header)
            has_rows = False
            for line in file:
                if not line.endswith(b"\n"):  # cut short by a kill or a full disk
                    break
                if not has_rows and not line.startswith(OUTPUT_START):
                    self._check_header(json.loads(header))
                    has_rows = True
                self._index(line, end)
                end += len(line)
        return end if has_rows else 0

    def _check_header(self, header: Json) -> None:
        if header["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer leofusion; upgrade to read it.")
        begun = header["settings"] if header["format_version"] > 1 else _from_format_1(header["settings"])
        # What a journal did not note cannot be compared. One from before members had prompts had none.
        begun = dict.fromkeys(WORDING) | begun
        changed = [name for name, value in self.settings.items() if begun.get(name, value) != value]
        if changed:
            changed = [f"{name} ({begun[name]})" if name.startswith("dtype") else name for name in changed]
            raise ValueError(f"{self.path} was begun with other settings: {', '.join(changed)}. {self._remedy}")
        self.settings = begun
        self.by_content = header.get("by_content", False)

    def _index(self, line: bytes, offset: int) -> None:
        try:
            entry = json.loads(line)
        except ValueError:  # A power cut can leave a block of zeros. Its rows are done again.
            return
        if "output" in entry:
            self.outputs.add(entry["output"])
            return
        row = entry["row"]
        if self.by_content:
            self._offsets |= dict.fromkeys(self._rows_by_fingerprint.get(entry["fingerprint"], ()), offset)
        elif row >= len(self._fingerprints):
            self.has_later_rows = True
        elif entry["fingerprint"] == self._fingerprints[row]:
            self._offsets[row] = offset
        else:
            raise ValueError(f"{self.path} was begun on other data: row {row + 1} differs. {self._remedy}")

    @cached_property
    def _rows_by_fingerprint(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, fingerprint in enumerate(self._fingerprints):
            rows[fingerprint].append(row)
        return rows

    def __contains__(self, row: int) -> bool:
        return row in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def get(self, row: int) -> T | None:
        if row not in self._offsets:
            return None
        self._reader.seek(self._offsets[row])
        return json.loads(self._reader.readline())["value"]

    def add(self, values: Mapping[int, T]) -> None:
        entries = [
            {"row": row, "fingerprint": self._fingerprints[row], "value": value} for row, value in values.items()
        ]
        self._offsets.update(zip(values, self._write(entries), strict=True))

    def note_output(self, digest: str) -> None:
        if self._is_begun or digest not in self.outputs:
            self._write([{"output": digest}])

    def _write(self, entries: Sequence[Json]) -> list[int]:
        if not entries:
            return []
        if not self._is_begun:
            self._is_begun = True
            self._file.truncate(self._end)
            self._reader.seek(0, os.SEEK_END)  # empties its buffer, which may hold what was just cut off
            header = {"format_version": FORMAT_VERSION, "settings": self.settings, "by_content": self.by_content}
            self._write([] if self._end else [header])
        lines = [json.dumps(entry).encode() + b"\n" for entry in entries]
        write_whole(self._file, b"".join(lines))
        with writing(self.path):
            os.fsync(self._file.fileno())
        *offsets, self._end = accumulate(map(len, lines), initial=self._end)
        return offsets


def _from_format_1(settings: Json) -> Json:
    """Those of `predict` list members, and those of `record` are one member's. Neither says what "auto" came to."""
    settings = dict(settings)
    dtype = settings.pop("dtype", "auto")
    own_dtypes = settings.pop("own dtypes", None) or {}
    if "members" in settings:
        settings["members"] = list(map(member_from_format_1, settings["members"]))
        names = [member["name"] for member in settings["members"]]
        dtypes = {f"dtype of {name}": own_dtypes.get(name, dtype) for name in names}
    else:
        settings = member_from_format_1(settings)
        dtypes = {"dtype": dtype}
    return settings | {
        key: str(name).removeprefix("torch.") for key, name in dtypes.items() if name not in ("auto", "None")
    }


def go_on_as_begun(member: MemberConfig, path: Path) -> None:
    """If the journal at `path` is of format 1, what the caller left to "auto" takes that format's defaults."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        has_rows_of_format_1 = file.readline().startswith(HEADER_START + b"1,") and file.readline().endswith(b"\n")
    if has_rows_of_format_1 and member.resolution == "auto":
        member.resolution = "native"
    if has_rows_of_format_1 and member.scoring == "auto":
        member.scoring = "letters"
