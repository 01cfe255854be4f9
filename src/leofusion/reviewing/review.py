"""`review`: read the data, open the labels file, and serve the page."""

import logging
import os
import sys
import tempfile
import webbrowser
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Unpack

from ..data import QuestionTable, Source, read_questions
from ..inference.asking import ModelSource, load_pipeline
from ..pipelines.pipeline_v3fusion import PipelineSettings, V3FusionPipeline
from .label_writer import LabelWriter
from .server import listen, page_server
from .session import Session
from .suggestions import BATCH, Suggestions
from .unlabelled_rows import unlabelled_rows
from .views import counts_of

LOOK_AHEAD = 1000

logger = logging.getLogger("leofusion")


def review(
    model: ModelSource = None,
    data: Source = (),
    out: str | Path = "labels.jsonl",
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | Path | None = None,
    ask_skipped: bool = False,
    look_ahead: int = LOOK_AHEAD,
    host: str = "127.0.0.1",
    port: int = 8001,
    open_browser: bool = True,
    **settings: Unpack[PipelineSettings],
) -> Path:
    """Label the rows of `data` that have no label, on a web page, until interrupted. Run it again to go on.

    Args:
        model: What suggests answers, and so lets the rows that teach most be chosen. By default nothing does.
        data: Anything that `read_questions` reads, with its `columns`, `limit`, `question`, `choices` and `image_root`.
        out: The labels file, for `fit(labels=...)`. It is only ever appended to.
        ask_skipped: Ask again about the rows that were skipped.
        look_ahead: How many unlabelled rows the model answers ahead of you, to choose among.
        host: The address to listen on. Beyond this machine it needs a key, in `LEOFUSION_API_KEY`.
        port: 0 picks a free one.
        open_browser: Open the page, if this runs in a terminal on a desktop.
        settings: Those of `V3FusionPipeline`.

    Returns:
        The path of the labels file.

    Example:
        >>> review("shop", "new-photos", "labels.jsonl")  # the page is at http://127.0.0.1:8001
        PosixPath('labels.jsonl')
    """
    path = Path(out).expanduser()
    with closing(listen(host, port)) as listener:
        table = read_questions(
            data, columns=columns, limit=limit, question=question, choices=choices, image_root=image_root
        )
        vqa = _suggesting_pipeline(model, settings)
        with open_session(table, path, vqa, ask_skipped, look_ahead) as session:
            url_host = f"[{host}]" if ":" in host else host
            url = f"http://{url_host}:{listener.getsockname()[1]}"
            logger.info("Review at %s. Each label is saved at once; Ctrl-C stops.", url)
            if open_browser and _has_desktop():
                webbrowser.open(url)
            with suppress(KeyboardInterrupt):
                page_server(session, listener).run([listener])
            counts = ", ".join(f"{count:,} {kind}" for kind, count in counts_of(session).items())
            logger.info("%s: %s.", path, counts)
    return path


def _suggesting_pipeline(model: ModelSource, settings: PipelineSettings) -> V3FusionPipeline | None:
    if model is not None or settings.get("members"):
        return load_pipeline(model, **settings)
    if settings:
        raise ValueError(f"Without a model there are no suggestions, and no use for {', '.join(settings)}.")
    return None


@contextmanager
def open_session(
    table: QuestionTable,
    path: Path,
    vqa: V3FusionPipeline | None = None,
    ask_skipped: bool = False,
    look_ahead: int = LOOK_AHEAD,
) -> Iterator[Session]:
    if look_ahead < BATCH:
        raise ValueError(f"look_ahead must be {BATCH} or more, not {look_ahead}.")
    with ExitStack() as stack:
        writer = stack.enter_context(closing(LabelWriter(path)))
        table = _with_question(table, vqa, writer)
        spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leofusion-review-")))
        session = Session(unlabelled_rows(table, spool), writer, ask_skipped)
        if vqa is not None:
            rows = {row_id: session.items[row_id].row for row_id in session.waiting_ids()}
            session.suggestions = stack.enter_context(closing(Suggestions(vqa, table, rows, look_ahead)))
        yield session


def _with_question(table: QuestionTable, vqa: V3FusionPipeline | None, writer: LabelWriter) -> QuestionTable:
    """Rows without a question take the ensemble's, or else the one that this review was begun with."""
    last = next(reversed(writer.read().values()), None)
    if vqa is not None and vqa.model.config.question:
        table = table.with_defaults(vqa.model.config.question, vqa.model.config.choices)
    elif last:
        table = table.with_defaults(last.question, last.choices)
    if not table.has_question:
        raise ValueError("The data has no question; give one with --question, and any options with --choices.")
    return table


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    has_display = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    return has_display and sys.stderr.isatty()
