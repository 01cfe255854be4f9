"""Every source gives the same rows, however it was saved."""

import base64
import csv
import datetime
import io
import json
import math
import tracemalloc
from functools import partial

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leofusion.data import json_files, read_questions

RECORDS = [
    {
        "id": "q1",
        "question": "Which café, “really”?",
        "choices": ["None", "NA", "007"],
        "answer": "C",
        "o/m-1.5": [1.5],
    },
    {"id": "q2", "question": 'Is it "5 €"?\nLook.', "choices": ["it's", "", "1.50"], "answer": "A", "o/m-1.5": [-2.0]},
]
BLANK = {"images": [], "hint": "", "answers": []}
BLANK |= dict.fromkeys(["answer_scores", "category", "group_id", "image_id", "problem"])
EXPECTED = [
    {**BLANK, **{key: value for key, value in record.items() if key != "answer"}, "answer_index": index}
    for record, index in zip(RECORDS, [2, 0], strict=True)
]
WRITERS = {
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "columns.json": lambda frame, path: frame.to_json(path),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "array.jsonl": lambda frame, path: frame.to_json(path, orient="records"),
    "wrapped.json": lambda frame, path: path.write_text(json.dumps({"version": 1, "questions": RECORDS})),
    "a.CSV": lambda frame, path: frame.to_csv(path),
    "numpy.csv": lambda frame, path: pa.Table.from_pandas(frame).to_pandas().to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_rows_on_every_pass(tmp_path, name):
    WRITERS[name](pd.DataFrame(RECORDS), tmp_path / name)
    table = read_questions(tmp_path / name)
    assert (len(table), table.extra_columns) == (2, ["o/m-1.5"])
    assert list(table) == list(table) == list(read_questions(tmp_path)) == EXPECTED
    assert list(read_questions(tmp_path / name, limit=1)) == EXPECTED[:1]


def test_objects_in_memory(tmp_path):
    dataset = datasets.Dataset.from_list(RECORDS)
    dataset.save_to_disk(tmp_path)
    for source in (RECORDS, iter(RECORDS), pd.DataFrame(RECORDS), dataset, tmp_path):
        assert list(read_questions(source)) == EXPECTED
    assert list(read_questions(dataset.select([1, 0]))) == EXPECTED[::-1]


def test_a_dataset_keeps_images_encoded_and_names_its_classes():
    features = datasets.Features(
        question=datasets.Value("string"), image=datasets.Image(), label=datasets.ClassLabel(names=["no", "yes"])
    )
    columns = {"question": ["Red?"], "image": [Image.new("RGB", (2, 2), "red")], "label": [1]}
    (row,) = read_questions(datasets.Dataset.from_dict(columns, features))
    assert Image.open(io.BytesIO(row["images"][0])).getpixel((0, 0)) == (255, 0, 0)
    assert row["answers"] == ["yes"]


def test_a_hub_id_names_config_and_split(tmp_path, monkeypatch):
    repository = tmp_path / "me" / "set"
    repository.mkdir(parents=True)
    files = [{"split": "dev", "path": "dev.parquet"}, {"split": "test", "path": "test.parquet"}]
    card = {"configs": [{"config_name": "standard (10 options)", "data_files": files}]}
    (repository / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    pd.DataFrame(RECORDS[:1]).to_parquet(repository / "dev.parquet")
    pd.DataFrame(RECORDS).to_parquet(repository / "test.parquet")
    load = partial(datasets.load_dataset, cache_dir=tmp_path / "cache")
    monkeypatch.setattr(datasets, "load_dataset", lambda name, *args, **kw: load(str(tmp_path / name), *args, **kw))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    assert list(read_questions("me/set:standard (10 options):test")) == EXPECTED
    assert list(read_questions("me/set:dev")) == EXPECTED[:1]
    with pytest.raises(ValueError, match="splits dev, test, as in me/set:test"):
        read_questions("me/set")
    with pytest.raises(ValueError, match="did not load from the Hub.*train"):
        read_questions("me/set:train")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_file_from_excel_reads_like_a_clean_one(tmp_path, encoding, delimiter):
    header = [" ID", "Question ", "CHOICES", "Answer", "o/m-1.5", ""]
    first, second = ([*record.values(), ""] for record in RECORDS)
    with open(tmp_path / "a.csv", "w", encoding=encoding, newline="") as file:
        rows = [["Questions"], ["exported, today; by me"], [], header, first, [""] * 6, header, second, []]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert list(read_questions(tmp_path / "a.csv")) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("question\n" + "What?\n" * 12_000 + "Où?\n", encoding=encoding)
    assert list(read_questions(tmp_path / "a.csv"))[-1]["question"] == "Où?"


def test_excel_cells_read_as_they_were_typed(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    sheet.append(["question", "A", "B", "C", "D"])
    sheet.append(["Which?", 0.07, 7, datetime.date(2020, 1, 2), 0.1 + 0.2])
    sheet["B2"].number_format = "0%"
    sheet["C2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert [row["choices"] for row in read_questions(tmp_path)] == [["7%", "007", "2020-01-02", "0.3"]]


def test_parquet_metadata_and_the_preferred_file_of_a_folder(tmp_path):
    pq.write_table(pa.table({"answer_index": [1], "m": [[0.5, 1]]}, metadata={"k": "v"}), tmp_path / "records.parquet")
    (tmp_path / "settings.json").write_text("{}")
    table = read_questions(tmp_path)
    assert table.metadata == {"k": "v"}
    assert [(r["id"], r["answer_index"], r["m"], r["problem"]) for r in table] == [(0, 1, [0.5, 1], None)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "no rows"),
        ("a.csv", b"question,answer\n", "no rows"),
        ("a.csv", b"Frage,Antwort\nWas?,Das\n", "no question or answer column among 'Frage', 'Antwort'"),
        ("a.csv", b"question,m,m\nQ,1,2\n", "'m' twice"),
        ("a.csv", b"Question,QUESTION\nQ,R\n", "could both be 'question'"),
        ("a.csv", b'question\nQ\n"R\nS\n', "line 3 has a quote that is never closed"),
        ("a.csv", b"question\n\x81\x8d\xff\n", "save it as UTF-8"),
        ("a.json", b'[{"question": "Q"},\n{"question": Q}]', "not valid JSON at line 2"),
        ("a.json", b'[{"question": "Q"},', "not valid JSON"),
        ("a.json", b'{"dev": [{"question": "Q"}], "test": [{"question": "R"}]}', "'dev' and 'test' both hold rows"),
        ("a.parquet", b"not parquet", "Parquet"),
        ("a.xlsx", b"not a workbook", "not an xlsx"),
        ("a.xls", b"old", "cannot read .xls files"),
        ("a.csv", None, "no such file"),
    ],
)
def test_a_fault_of_the_file_is_one_line_that_names_it(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause) as raised:
        read_questions(tmp_path / name)
    assert name in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"question": "Q"}\n{"question": \n# note\n{"question": "S"}', "line 2 is not valid JSON"),
        ("a.json", '[{"question": "Q"}, 7, {"question": "S"}]', "of type int"),
        ("a.csv", "question,answer\nQ,1\nR, really,2\nS,3", "row 3 has 3 cells for 2 columns"),
    ],
)
def test_a_broken_line_spoils_only_its_row(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    first, broken, last = read_questions(tmp_path / name)
    assert cause in broken["problem"]
    assert (first["problem"], last["problem"], last["id"], last["question"]) == (None, None, 2, "S")


VALUES = st.recursive(st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(), st.lists, max_leaves=5)


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=5), st.integers(1, 40), st.booleans())
def test_streamed_json_equals_the_standard_parser_at_any_block_size(records, block, indent):
    text = json.dumps(records, indent=indent or None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK", block)
        assert list(json_files._document(io.StringIO(text))) == json.loads(text)


def test_a_json_array_may_hold_what_python_writes_beyond_the_standard(tmp_path):
    records = [{"id": 2**70, "question": "Q", "m": [-math.inf, math.nan]}, {"question": "\ud83d"}]
    (tmp_path / "a.json").write_text(json.dumps(records))
    first, second = read_questions(tmp_path / "a.json")
    assert (first["id"], str(first["m"]), first["problem"]) == (2**70, "[-inf, nan]", None)
    assert "surrogate" in second["problem"]


@pytest.mark.parametrize("name", ["a.parquet", "a.json", "a.jsonl", "a.tsv"])
def test_memory_does_not_grow_with_the_number_of_images(tmp_path, name):
    def peak(count):
        images = [b"\xff\xd8\xff" + number.to_bytes(2) * 10_000 for number in range(count)]
        frame = pd.DataFrame({"question": "Q", "image": [base64.b64encode(image).decode() for image in images]})
        if name == "a.parquet":
            frame.to_parquet(tmp_path / name, compression=None, use_dictionary=False, write_batch_size=8)
        else:
            WRITERS[name](frame, tmp_path / name)
        before = pa.total_allocated_bytes()
        arrow = 0
        tracemalloc.start()
        for row, image in zip(read_questions(tmp_path / name), images, strict=True):
            assert row["images"] == [image]
            arrow = max(arrow, pa.total_allocated_bytes() - before)
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return python + arrow

    assert peak(600) < peak(150) + 2_000_000  # The images themselves grow by 12 MB.
