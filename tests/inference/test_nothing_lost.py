"""Real kills, full disks and memory caps. The oracle is a run that nothing disturbed."""

import io
import random
import shutil
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from PIL import Image

from tests.support.hard_runs import in_process, journaled, killed_at, output, run, with_file_limit, with_memory_limit
from tests.support.synthetic_records import written
from tests.support.watched_member import questions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and resource limits")
each_command = pytest.mark.parametrize("command", ["record", "predict"])
ROWS = 20


@pytest.fixture
def data(tmp_path):
    return written(tmp_path / "q.jsonl", questions(tmp_path, ROWS))


def check_resume(command, data, folder, clean):
    """Finish the run, and return how many rows had survived."""
    kept = journaled(folder)
    assert run(command, data, folder) == ({name: list(range(count, ROWS)) for name, count in kept.items()}, {})
    assert output(command, folder) == output(command, clean)
    return sum(kept.values())


@each_command
def test_killed_at_any_line_it_goes_on_without_redoing_or_doubling_a_row(tmp_path, data, command):
    _, lines = in_process(killed_at, None, command, data, tmp_path / "clean")
    last_visits = {line: step for step, line in enumerate(lines) if line[1] in ("_write", "write_records")}
    steps = [*random.Random(0).sample(range(len(lines)), 5), *sorted(last_visits.values())[-6:], len(lines) - 1]
    survivors = set()
    for step in set(steps):
        assert in_process(killed_at, step, command, data, tmp_path / f"at-{step}")[0] == -signal.SIGKILL
        survivors.add(check_resume(command, data, tmp_path / f"at-{step}", tmp_path / "clean"))
    assert len(survivors) > 2 and max(survivors) == 2 * ROWS


@each_command
def test_a_write_that_is_cut_short_loses_no_finished_row(tmp_path, data, command):
    run(command, data, tmp_path / "clean")
    largest, survivors = max(path.stat().st_size for path in (tmp_path / "clean").rglob("*.*")), set()
    nearly_all = largest - (200 if command == "record" else 1)  # records hold times, so their size varies
    for size in (10, largest // 4, largest // 2, nearly_all):
        _, message = in_process(with_file_limit, size, command, data, tmp_path / f"at-{size}")
        assert message.startswith(f"Cannot write {tmp_path}") and message.endswith("run it again to go on.")
        survivors.add(check_resume(command, data, tmp_path / f"at-{size}", tmp_path / "clean"))
    assert len(survivors) > 2


def test_earlier_records_outlast_a_failure_to_write_new_ones(tmp_path, data):
    run("record", data, tmp_path / "out")
    before = (tmp_path / "out" / "records.parquet").read_bytes()
    assert "records.parquet" in in_process(with_file_limit, 1000, "record", data, tmp_path / "out")[1]
    assert [path.read_bytes() for path in (tmp_path / "out").glob("records.*")] == [before]


FILL_THE_DISK = """
import shutil, sys
from pathlib import Path
from tests.support.hard_runs import run

disk, data = map(Path, sys.argv[1:])
for command in ("record", "predict"):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 8192))
    try:
        run(command, data, disk / command)
    except OSError as error:
        print(error)
    shutil.move(disk / command, disk.parent)
    (disk / "filler").unlink()
"""


def test_a_disk_that_is_really_full(tmp_path, data):
    (disk := tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no user mount a small disk of their own")
    script = [sys.executable, "-c", FILL_THE_DISK, disk, data]
    done = subprocess.run([*mounted, *script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.count("No space left on device. Finished rows are kept") == 2, done.stderr
    for command in ("record", "predict"):
        run(command, data, tmp_path / f"clean-{command}")
        assert check_resume(command, data, tmp_path / command, tmp_path / f"clean-{command}") > 0


def huge_png(path, side):
    """A header that promises this size. Decoding starts by allocating it."""
    Image.new("RGB", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + buffer.getvalue()[24:29]
    path.write_bytes(buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:])
    return str(path)


@each_command
def test_rows_past_the_limits_are_refused_within_300_mb_and_the_rest_go_on(tmp_path, command):
    rows = questions(tmp_path, 8)
    excesses = {
        "11000x11000 pixels; the limit is 120,000,000": {"image": huge_png(tmp_path / "big.png", 11_000)},
        "too many pixels; the limit is 120,000,000": {"image": huge_png(tmp_path / "bomb.png", 100_000)},
        "257 images, over the limit of 256": {"image": [rows[0]["image"]] * 257},
        "10,001 options, over the limit of 10,000": {"choices": list(range(10_001))},
        "18,000,000 characters of text, over the limit of 100,000": {"choices": "ab|" * 6_000_000},
        "100,012 characters of text, over the limit of 100,000": {"question": "?" * 100_000},
    }
    for row, excess in zip(rows[1:], excesses.values(), strict=False):
        row |= excess
    data = written(tmp_path / "q.jsonl", rows)
    _, (asked, failures) = in_process(with_memory_limit, 300 * 10**6, command, data, tmp_path / "out")
    assert asked == {"first": [0, 7], "second": [0, 7]}
    for number, cause in enumerate(excesses, 1):
        assert failures[number].startswith(f"Row q{number}: ") and cause in failures[number]
