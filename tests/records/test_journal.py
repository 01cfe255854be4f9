from contextlib import closing

import pytest

from leofusion.records.journal import Journal

SETTINGS, FINGERPRINTS = {"dtype": "float32"}, ["a", "b", "c"]
VALUES = {0: {"text": "é\n"}, 1: {"text": "two"}, 2: {"scores": [0.0, float("-inf")]}}


def opened(path, settings=SETTINGS, fingerprints=FINGERPRINTS):
    return closing(Journal(path, settings, fingerprints, "Remedy."))


@pytest.fixture
def path(tmp_path):
    with opened(tmp_path / "journal") as journal:
        journal.add(VALUES)
    return tmp_path / "journal"


def test_cut_at_any_byte_it_keeps_each_whole_row_and_goes_on(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        with opened(path) as journal:
            assert len(journal) == max(0, whole[:length].count(b"\n") - 1)
            journal.add({row: value for row, value in VALUES.items() if row not in journal})
            assert {row: journal.get(row) for row in VALUES} == VALUES
        assert path.read_bytes() == whole


def test_zeros_from_a_power_cut_cost_only_their_rows(path):
    path.write_bytes(path.read_bytes().replace(b'{"row": 1', bytes(9)))
    with opened(path) as journal:
        assert [journal.get(row) for row in VALUES] == [VALUES[0], None, VALUES[2]]


def test_format_1_stays_readable(tmp_path):
    (tmp_path / "old").write_text(
        '{"format_version": 1, "settings": {"dtype": "auto"}}\n'
        '{"row": 1, "fingerprint": "b", "value": {"text": "first"}}\n'
        '{"row": 1, "fingerprint": "b", "value": {"text": "latest"}}\n'
    )
    with opened(tmp_path / "old") as journal:
        assert (len(journal), journal.get(1)) == (1, {"text": "latest"})


@pytest.mark.parametrize(
    ("arguments", "change", "cause"),
    [
        ({"settings": {"dtype": "float16"}}, (b"", b""), r"other settings: dtype \(float32\). Remedy."),
        ({"fingerprints": ["a", "x", "c"]}, (b"", b""), "other data: row 2 differs. Remedy."),
        ({}, (b'version": 3', b'version": 4'), "a newer leofusion"),
        ({}, (b"format_version", b"notes"), "is not a journal"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(path, arguments, change, cause):
    path.write_bytes(content := path.read_bytes().replace(*change))
    with pytest.raises(ValueError, match=cause):
        opened(path, **arguments)
    assert path.read_bytes() == content


def test_two_runs_cannot_share_one(path):
    with opened(path), pytest.raises(ValueError, match="Another run is writing"):
        opened(path)


def test_a_row_that_replaces_a_torn_line_is_read_as_it_was_written(tmp_path):
    path = tmp_path / "journal"
    with closing(Journal(path, {}, ["a", "b"], "")) as journal:
        journal.add({0: {"text": "first"}})
    with path.open("ab") as file:
        file.write(b'{"row": 1, "fingerprint": "b", "value": {"text": "lost and never fini')
    with closing(Journal(path, {}, ["a", "b"], "")) as journal:
        assert journal.get(0) == {"text": "first"}
        journal.add({1: {"text": "second"}})
        assert journal.get(1) == {"text": "second"}
