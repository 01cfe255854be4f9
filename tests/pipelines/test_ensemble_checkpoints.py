import json
import logging
import shutil

import pytest
from huggingface_hub import HfApi
from PIL import Image
from transformers import AutoModel, pipeline

from leofusion import fit
from tests.support.isolation import run_without_leofusion
from tests.support.synthetic_records import choice_ensemble, choice_rows, open_rows, written
from tests.support.tiny_members import FAMILIES

PICTURE = Image.new("RGB", (20, 20), "red")
LOAD_SAVE_LOAD = """
import json
from PIL import Image
from transformers import AutoModel, pipeline
rows, results = json.load(open(sys.argv[1])), []
live = {"image": Image.new("RGB", (20, 20), "red"), "question": "what is it", "choices": ["a", "b"]}
for repo, questions in (("me/fitted", rows), ("me/unfitted", [live])):
    first = pipeline("v3fusion-vqa", model=repo, trust_remote_code=True)
    first.save_pretrained(repo[3:])
    second = pipeline("v3fusion-vqa", model=repo[3:], trust_remote_code=True)
    results += [first(questions), second(questions)]
assert len(AutoModel.from_pretrained("fitted", trust_remote_code=True).heads["open"]) == 1
print(json.dumps(results))
"""


def upload(folder, repo):
    HfApi().create_repo(repo, exist_ok=True)
    return HfApi().upload_folder(repo_id=repo, folder_path=folder).oid


def both_kinds(count, seed):
    names = dict(zip(("terse", "wordy", "third"), (2.0, 1.8, 1.6), strict=True))
    pairs = zip(choice_rows(count, seed, skills=names), open_rows(count, seed), strict=True)
    return [row for pair in pairs for row in pair]


def test_pushed_ensembles_load_save_and_load_where_leofusion_is_not_installed(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("LEOFUSION_ACCELERATION", "0")  # as it is there, so that live scores agree to the bit
    upload(FAMILIES["smolvlm"](), "me/member")
    unfitted = pipeline("v3fusion-vqa", members=["me/member"])
    live = unfitted([{"image": PICTURE, "question": "what is it", "choices": ["a", "b"]}])
    unfitted.push_to_hub("me/unfitted")
    records = written(tmp_path / "records.jsonl", both_kinds(120, 0))
    fit(records, tmp_path / "fitted", members=["terse", "wordy", "third"], push_to_hub="me/fitted")
    assert b"held-out rows" in hub.files("me/fitted")["README.md"]
    rows = both_kinds(5, 1)
    replayed = pipeline("v3fusion-vqa", model="me/fitted")(rows)
    assert [result["answer_index"] is None for result in replayed] == [False, True] * 5
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    printed = run_without_leofusion(LOAD_SAVE_LOAD, tmp_path / "rows.json")
    assert json.loads(printed.splitlines()[-1]) == [replayed, replayed, live, live]


def test_a_member_stays_pinned_when_its_repository_moves_on(hub, tmp_path):
    commit = upload(FAMILIES["smolvlm"](), "me/member")
    vqa = pipeline("v3fusion-vqa", members=["me/member"])
    before = vqa(image=PICTURE, question="what is it", choices=["a", "b"])
    vqa.save_pretrained(tmp_path / "saved")
    HfApi().upload_file(path_or_fileobj=b"{}", path_in_repo="config.json", repo_id="me/member")
    again = pipeline("v3fusion-vqa", model=str(tmp_path / "saved"))
    assert again.model.config.members[0]["revision"] == commit
    assert again(image=PICTURE, question="what is it", choices=["a", "b"]) == before


def test_what_was_used_once_loads_again_with_the_hub_gone(hub, caplog):
    upload(FAMILIES["smolvlm"](), "me/member")
    question = {"image": PICTURE, "question": "what is it", "choices": ["a", "b"]}
    pipeline("v3fusion-vqa", members=["me/member"]).push_to_hub("me/ensemble")
    sources = [{"model": "me/ensemble"}, {"members": ["me/member"]}]
    before = [pipeline("v3fusion-vqa", **source)(question) for source in sources]
    hub.shutdown()
    hub.server_close()
    logging.getLogger("huggingface_hub").addHandler(caplog.handler)
    assert [pipeline("v3fusion-vqa", **source)(question) for source in sources] == before
    assert "Retrying" not in caplog.text


def test_a_member_s_own_code_runs_only_with_the_caller_s_consent(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    member, mark = shutil.copytree(FAMILIES["smolvlm"](), tmp_path / "member"), tmp_path / "ran"
    config = json.loads((member / "config.json").read_text())
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForImageTextToText": "own.OwnModel"}
    (member / "config.json").write_text(json.dumps(config | {"model_type": "own_vlm", "auto_map": classes}))
    (member / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class OwnConfig(transformers.Idefics3Config):\n    model_type = 'own_vlm'\n"
        "class OwnModel(transformers.Idefics3ForConditionalGeneration):\n    config: OwnConfig\n"
    )
    pipeline("v3fusion-vqa", members=[member]).save_pretrained(tmp_path / "ensemble")
    question = {"image": PICTURE, "question": "what is it", "choices": ["a", "b"]}
    with pytest.raises(OSError, match="trust_remote_members=True"):
        pipeline("v3fusion-vqa", model=str(tmp_path / "ensemble"))(question)
    assert not mark.exists()
    assert pipeline("v3fusion-vqa", model=str(tmp_path / "ensemble"), trust_remote_members=True)(question)["answer"]
    assert mark.exists()


def test_a_newer_format_is_refused(tmp_path):
    choice_ensemble().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(ValueError, match="format 99.*upgrade"):
        AutoModel.from_pretrained(tmp_path)


def test_saving_over_another_ensemble_replaces_its_card_unless_it_was_edited(tmp_path):
    choice_ensemble().save_pretrained(tmp_path)
    pipeline("v3fusion-vqa", members=[FAMILIES["smolvlm"]()]).save_pretrained(tmp_path)
    assert "Nothing was fitted" in (tmp_path / "README.md").read_text()
    (tmp_path / "README.md").write_text("My own words")
    choice_ensemble().save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "My own words"


def test_overwriting_and_pushing_neither_deletes_nor_uploads_the_user_s_files(hub, tmp_path):
    rows, folder = choice_rows(30), tmp_path / "ensemble"
    ours = {path.name for path in fit(rows, folder).iterdir()}
    mine = [folder / name for name in ("secrets.py", "old/train.py", "model-best.safetensors", "model.safetensors.bak")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    fit(rows, folder, overwrite=True, push_to_hub="me/fitted")
    assert set(hub.files("me/fitted")) == ours
    assert [path.read_text() for path in mine] == ["mine"] * 4
