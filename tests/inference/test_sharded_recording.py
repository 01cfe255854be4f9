import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from leofusion import record
from tests.support.servers import free_port
from tests.support.tiny_leo import tiny_leo, tiny_smolvlm
from tests.support.watched_member import questions

SCRIPT = """
import json, sys
from leofusion import record
from leofusion.pipelines.member_slots import MemberSlot

consult, asked = MemberSlot.consult, []
MemberSlot.consult = lambda slot, questions: asked.extend(questions) or consult(slot, questions)
run = record(*json.loads(sys.argv[1]), dtype="float32", device="cpu")
print(json.dumps([len(asked), list(run.failures)]))
"""


def test_two_processes_give_the_records_of_one_and_only_the_main_one_needs_the_folder(tmp_path):
    rows = questions(tmp_path, 8)
    for row in rows[1::3]:
        row |= {"choices": None, "answer_index": None}
    rows[6]["image"] = str(tmp_path / "missing.png")
    models = {"leo": tiny_leo(), "smol": tiny_smolvlm()}
    members = {name: {"model": str(folder), "max_new_tokens": 3} for name, folder in models.items()}
    record(members, rows, tmp_path / "one", dtype="float32", device="cpu")
    record({"leo": members["leo"]}, rows, tmp_path / "two", dtype="float32", device="cpu", limit=2)

    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, json.dumps([members, rows, str(tmp_path / out)])],
            env=os.environ | world | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank, out in enumerate(["two", "elsewhere"])
    ]
    reports = [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in processes]
    assert reports == [[7, [6]], [5, [6]]] and not (tmp_path / "elsewhere").exists()

    one, two = (pq.read_table(tmp_path / name / "records.parquet") for name in ("one", "two"))
    assert one.schema.equals(two.schema, check_metadata=True)
    for name in (name for name in one.column_names if not name.endswith("::seconds")):
        for alone, shared in zip(one[name].to_pylist(), two[name].to_pylist(), strict=True):
            if alone and name.endswith("::ratings"):
                alone, shared = json.loads(alone), json.loads(shared)
            assert shared == pytest.approx(alone, abs=1e-4), name
