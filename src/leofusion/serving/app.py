"""The routes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import cast

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ..pipelines.results import FieldsResult, Result
from ..processing.questions import Row
from .batching import Batcher, Job
from .completions import Completion, piece_of
from .image_sources import ImageSources
from .json_replies import json_piece
from .refusals import Refusal
from .replies import Piece, write_replies
from .schemas import AnswerRequest, ChatRequest
from .service import ExplainedResult, Service

PAGE = Path(__file__).with_name("page")
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
BATCHES = 2  # taken at once: enough to sort by length, and to refill the batch of a cascade's next member


def build_app(service: Service, sources: ImageSources) -> Starlette:
    api = Api(service, sources)
    routes = [
        Route("/v1/answer", api.answer, methods=["POST"]),
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/models", _models),
        Route("/health", api.health),
        Route("/", partial(_page, "index.html")),
        Route("/page.js", partial(_page, "page.js")),
        Route("/page.css", partial(_page, "page.css")),
    ]
    handlers = dict.fromkeys((Refusal, HTTPException), refusal_response)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=api.lifespan)


class Api:
    """The routes that share the model's thread."""

    def __init__(self, service: Service, sources: ImageSources) -> None:
        self.service = service
        self.sources = sources
        self.batcher = Batcher(service.vqa.runtime.batch_size * BATCHES)
        # One object for all jobs, as the batcher puts together those with equal work.
        self.write_replies = partial(write_replies, service.chat_member) if service.chat_member else None

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        with self.batcher:
            yield

    async def health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "waiting": len(self.batcher)})

    async def answer(self, request: Request) -> Response:
        asked = await parsed_body(request, AnswerRequest)
        return JSONResponse(await self._result(request, asked.row))

    async def chat(self, request: Request) -> Response:
        asked = await parsed_body(request, ChatRequest)
        schema = asked.reply_schema
        if self.write_replies and schema is None:
            task = await _prepared(asked.reply_task, self.sources)
            completion = Completion(asked)
            events = _events(self.batcher, Job(self.write_replies, task), request)
            first = await anext(events)  # before the headers go out, so that a refusal has its status
        else:
            result = await self._result(request, asked.row)
            completion = Completion(asked, result)
            events = None
            first = json_piece(cast("FieldsResult", result), schema) if schema else piece_of(cast("Result", result))
        pieces = _pieces(first, events)
        if not asked.stream:
            return JSONResponse(completion.whole([piece async for piece in pieces]))
        closing = BackgroundTask(_close, events)
        return StreamingResponse(completion.stream(pieces), media_type="text/event-stream", background=closing)

    async def _result(self, request: Request, row_of: Callable[[ImageSources], Row]) -> ExplainedResult | FieldsResult:
        row = await _prepared(row_of, self.sources)
        job = Job(self.service.answer, row)
        async with aclosing(_events(self.batcher, job, request)) as events:
            return await anext(events)


async def _models(_: Request) -> Response:
    model = {"id": "leofusion", "object": "model", "created": 0, "owned_by": "leofusion"}
    return JSONResponse({"object": "list", "data": [model]})


async def _page(name: str, _: Request) -> Response:
    return FileResponse(PAGE / name, headers=PAGE_HEADERS)


async def refusal_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    assert isinstance(error, Refusal)
    return error.response()


async def parsed_body[Body: BaseModel](request: Request, schema: type[Body]) -> Body:
    try:
        return schema.model_validate_json(await request.body())
    except ValidationError as error:
        # Of the forms that a value may take, the one that it came furthest in.
        problem = max(error.errors(include_input=False)[:20], key=lambda problem: len(problem["loc"]))
        where = ".".join(str(step) for step in problem["loc"] if "[" not in str(step)) or "The request"
        raise Refusal(400, f"{where[:200]}: {problem['msg'][:300]}.") from None


async def _prepared[Task](task_of: Callable[[ImageSources], Task], sources: ImageSources) -> Task:
    try:
        return await run_in_threadpool(task_of, sources)
    except ValueError as error:
        raise Refusal(400, str(error)) from None


async def _events[Task, Event](batcher: Batcher, job: Job[Task, Event], request: Request) -> AsyncGenerator[Event]:
    """A job's events, with its errors raised. It is given up as soon as the client leaves."""

    async def watch() -> None:
        await request.receive()
        batcher.abandon(job)
        job.events.put_nowait(ValueError("The client has left."))

    batcher.submit(job)
    watcher = asyncio.create_task(watch())
    try:
        while True:
            event = await job.events.get()
            if isinstance(event, Exception):
                raise Refusal.of_error(event)
            yield event
    finally:
        watcher.cancel()
        batcher.abandon(job)


async def _pieces(piece: Piece, events: AsyncGenerator[Piece] | None) -> AsyncIterator[Piece]:
    yield piece
    while events and not piece.finish_reason:
        piece = await anext(events)
        yield piece
    await _close(events)


async def _close(events: AsyncGenerator[Piece] | None) -> None:
    if events:
        await events.aclose()
