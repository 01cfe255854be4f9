import csv
from types import SimpleNamespace

import numpy as np
import pytest
from transformers import AutoConfig, pipeline

from leofusion import MemberOutput, fit, read_questions, record
from leofusion.data.review_log import Entry, entry_line
from leofusion.fitting import default_pool
from leofusion.fitting.screening import Trial, why_not
from leofusion.inference import recorder
from leofusion_cli.main import main
from tests.support.isolation import run_without_leofusion
from tests.support.tiny_encoders import COLOURS, class_folders, coloured, tiny_image_encoder, tiny_image_text
from tests.support.tiny_leo import picture

QUESTION = "Which product is this?"


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Looker:
    """Names the strongest colour, or always the first option. Each question takes `seconds` on the test's clock."""

    version = "1"

    def __init__(self, clock, seconds, can_see=True, lasts=np.inf):
        self.clock, self.seconds, self.can_see, self.lasts, self.asked = clock, seconds, can_see, lasts, 0

    def score_choices(self, questions):
        if self.asked >= self.lasts:
            raise KeyboardInterrupt
        self.asked += len(questions)
        self.clock.now += self.seconds * len(questions)
        means = [np.asarray(question.pictures[0]).mean((0, 1)) for question in questions]
        return [
            [
                -np.abs(mean - COLOURS[name]).sum() / 100 if self.can_see else -position
                for position, name in enumerate(question.choices)
            ]
            for question, mean in zip(questions, means, strict=True)
        ]


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(
        recorder, "time", SimpleNamespace(perf_counter=lambda: setattr(clock, "now", clock.now + 1e-3) or clock.now)
    )
    for module in ("fit", "pool_choice", "pool_recording"):
        monkeypatch.setattr(f"leofusion.fitting.{module}.time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr("leofusion.fitting.fit.write_report", lambda *_: None)
    return clock


@pytest.fixture
def photos(tmp_path):
    return class_folders(tmp_path / "photos", each=25)


def test_one_command_goes_from_class_folders_to_an_ensemble_that_knows_its_question(photos, tmp_path, capsys):
    shop, encoders = tmp_path / "shop", [str(tiny_image_encoder("dinov2")), str(tiny_image_text("siglip"))]
    assert main(["fit", str(photos), "--question", QUESTION, "--out", str(shop), "--members", *encoders]) == 0
    said = capsys.readouterr().err
    assert all(words in said for words in ("its accuracy is 100.0", "A question takes", "verified", "would help most"))
    new = class_folders(tmp_path / "new", each=3, seed=1)
    assert main(["predict", str(shop), "--data", str(new), "--out", str(tmp_path / "answers.csv")]) == 0
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        assert [row["answer"] == row["id"].split("/")[0] for row in csv.DictReader(file)] == [True] * 9
    script = "import transformers\nvqa = transformers.pipeline('v3fusion-vqa', sys.argv[1], trust_remote_code=True)\n"
    script += "print(vqa(sys.argv[2])['answer'])"
    assert run_without_leofusion(script, shop, new / "lime" / "1-0.png").splitlines()[-1] == "lime"


def test_a_dear_member_that_cannot_matter_is_dropped_after_a_few_rows(photos, tmp_path, clock):
    dear = Looker(clock, seconds=5, can_see=False)
    folder = fit(photos, tmp_path / "shop", members={"eye": tiny_image_encoder("dinov2"), "dear": dear})
    assert dear.asked == 12 and "dear" not in read_questions(tmp_path / "shop.records").extra_columns
    assert "recorded no further" in AutoConfig.from_pretrained(folder).manifest["choice"]["dropped"]["dear"]


def test_a_killed_fit_goes_on_and_new_pictures_cost_only_themselves(photos, tmp_path, clock):
    with pytest.raises(KeyboardInterrupt):
        fit(photos, tmp_path / "shop", members=[first := Looker(clock, 1, lasts=30)])
    fit(photos, tmp_path / "shop", members=[second := Looker(clock, 1)])
    assert 30 <= first.asked == 75 - second.asked < 75
    class_folders(photos, each=2, seed=1)
    (photos / "blueberry" / "0-0.png").unlink()
    folder = fit(photos, tmp_path / "shop", members=[third := Looker(clock, 1)], overwrite=True)
    assert (third.asked, AutoConfig.from_pretrained(folder).fitted_rows) == (6, 80)


def test_a_time_limit_is_kept_with_a_fair_sample(photos, tmp_path, clock):
    fit(photos, tmp_path / "shop", members=[looker := Looker(clock, seconds=2)], minutes=1.5)
    assert 60 < clock.now <= 90 and looker.asked < 75
    recorded = [row["answer_index"] for row in read_questions(tmp_path / "shop.records") if row["Looker"]]
    assert min(np.bincount(recorded)) >= 7


def test_a_teacher_needs_no_labels(photos, tmp_path, clock):
    members = {"eye": tiny_image_encoder("dinov2"), "teacher": Looker(clock, seconds=5)}
    rows = [{"image": row["images"][0]} for row in read_questions(photos)]
    folder = fit(rows, tmp_path / "shop", question=QUESTION, choices=list(COLOURS), members=members, teacher="teacher")
    teacher = Looker(clock, 5)
    random = np.random.default_rng(5)
    names = list(COLOURS) * 10
    results = pipeline("v3fusion-vqa", model=str(folder), bind={"teacher": teacher})(
        [coloured(name, random) for name in names]
    )
    assert [result["answer"] for result in results] == names and teacher.asked < 15


def test_reviewed_labels_join_the_class_folders_and_keep_their_sampling(photos, tmp_path, clock):
    (new := tmp_path / "new").mkdir()
    random, lines = np.random.default_rng(3), []
    for number, name in enumerate(list(COLOURS) * 3):
        coloured(name, random).save(new / f"{number}.png")
        entry = Entry(
            f"{number}.png", name, "chosen" if number < 4 else "random", question=QUESTION, choices=sorted(COLOURS)
        )
        lines += [entry_line(entry)] if number < 7 else []
    (labels := tmp_path / "labels.jsonl").write_bytes(b"".join(lines))
    config = AutoConfig.from_pretrained(
        fit([photos, new], tmp_path / "shop", labels=labels, members=[Looker(clock, 1)])
    )
    assert (config.question, config.fitted_rows, config.manifest["choice"]["held_out"]["rows"]) == (QUESTION, 82, 78)


def test_pictures_without_labels_and_an_unknown_teacher_are_refused_before_any_work(photos, tmp_path, clock):
    looker = Looker(clock, 1)
    with pytest.raises(ValueError, match="label some with `review`, or name a --teacher"):
        fit(photos / "lime", tmp_path / "shop", members=[looker])
    with pytest.raises(ValueError, match="'gpt' is not in the pool: Looker"):
        fit(photos, tmp_path / "shop", members=[looker], teacher="gpt")
    assert not looker.asked


def test_the_default_pool_suits_the_questions(photos):
    def models(rows):
        return [
            member.get("name", member["model"])
            for member in default_pool.default_pool(rows, SimpleNamespace(type="cpu"))
        ]

    rows = list(read_questions(photos, question=QUESTION))
    assert models(rows) == ["facebook/dinov2-small", default_pool.IMAGE_TEXT_ENCODER, f"{default_pool.VLM}@1"]
    assert models([row | {"choices": None} for row in rows]) == [f"{default_pool.VLM}{end}" for end in ("@1", "@4", "")]


def test_an_equal_member_is_seldom_dropped_and_a_cheaper_one_never():
    random = np.random.default_rng(0)
    pairs = [[Trial((random.random(24) < 0.7).astype(float), cost) for cost in (1.5, 1)] for _ in range(300)]
    assert np.mean([why_not(dearer, {"rival": cheaper}) is not None for dearer, cheaper in pairs]) <= 0.02
    assert why_not(Trial(np.zeros(48), 1), {"rival": Trial(np.ones(48), 2)}) is None


class Clerk:
    """Reads the number that a scan's width stands for. It always gets the date, and often not the total."""

    version = "1"

    def answer(self, questions):
        outputs = []
        for question in questions:
            number = question.pictures[0].width - 20
            total = f"RM {number + number % 2}.50"
            is_date = question.answer_type == "date"
            text = f"{1 + number % 28:02}/{1 + number // 28:02}/2018" if is_date else total
            outputs.append(MemberOutput(text=text, log_likelihood=-0.1 if is_date else -1.0))
        return outputs


def test_a_fit_on_documents_learns_the_order_of_dates_and_verifies_the_field_that_can_be(tmp_path):
    rows = [
        {"image": picture(20 + n, 20, seed=n), "date": f"2018-{1 + n // 28:02}-{1 + n % 28:02}", "total": n + 0.5}
        for n in range(100)
    ]
    folder = fit(rows, tmp_path / "out", fields={"date": "date", "total": "number"}, members=[Clerk()])
    fields = pipeline("v3fusion-vqa", model=str(folder), bind={"Clerk": Clerk()})(picture(20 + 114, 20))["fields"]
    assert (fields["date"]["value"], fields["date"]["verified"], fields["total"]["verified"]) == (
        "2018-05-03",
        True,
        False,
    )
    assert "<td>date</td><td>100</td><td>100.0" in (folder / "report.html").read_text()


class Fussy(Looker):
    def score_choices(self, questions):
        if any(self.fails_on(question) for question in questions):
            raise ValueError("no")
        return super().score_choices(questions)


def test_a_useless_member_s_failures_cost_the_others_no_rows(photos, tmp_path, clock):
    fussy = Fussy(clock, 0.5, can_see=False)
    fussy.fails_on = lambda question: "lime" in question.row["id"]
    folder = fit(photos, tmp_path / "shop", members=[Looker(clock, 1), fussy], max_members=1)
    assert AutoConfig.from_pretrained(folder).fitted_rows == 75


def test_a_dead_teacher_and_too_small_a_budget_show_within_a_few_rows(photos, tmp_path, clock):
    student, teacher = Looker(clock, 1), Fussy(clock, 1)
    teacher.fails_on = lambda _: True
    with pytest.raises(ValueError, match="The teacher answered none of the first 12 rows"):
        fit(photos, tmp_path / "a", members=[student, teacher], teacher=teacher)
    with pytest.raises(ValueError, match="the cheapest member, 'Looker', takes 1"):
        fit(photos, tmp_path / "b", members=[student], max_cost=0.5)
    assert student.asked == 12


def test_what_record_wrote_is_not_written_over(photos, tmp_path, clock):
    record([Looker(clock, 1)], photos, tmp_path / "kept", question=QUESTION)
    with pytest.raises(ValueError, match="holds what `record` wrote"):
        fit(photos, tmp_path / "shop", question=QUESTION, members=[Looker(clock, 1)], records=tmp_path / "kept")
