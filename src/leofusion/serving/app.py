"""The routes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from .batching import Batcher, Job
from .completions import Completion, piece_of
from .guard import Refusal
from .image_sources import ImageSources
from .replies import Piece
from .schemas import AnswerRequest, ChatRequest
from .service import Service

PAGE = Path(__file__).with_name("page")
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
BATCHES = 2  # taken at once: enough to sort by length, and to refill the batch of a cascade's next member


def build_app(service: Service, sources: ImageSources) -> Starlette:
    batcher = Batcher(service.vqa.runtime.batch_size * BATCHES)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with batcher:
            yield

    async def result_for(request: Request, row_of: Callable[[ImageSources], Any]) -> dict[str, Any]:
        job = Job(service.answer, await _prepared(row_of, sources))
        async with aclosing(_events(batcher, job, request)) as events:
            return await anext(events)

    async def answer(request: Request) -> Response:
        return JSONResponse(await result_for(request, (await _parsed(request, AnswerRequest)).row))

    async def chat(request: Request) -> Response:
        asked = await _parsed(request, ChatRequest)
        if service.speaker:
            job = Job(service.converse, await _prepared(asked.conversation, sources))
            completion, events = Completion(asked), _events(batcher, job, request)
            first = await anext(events)  # before the headers go out, so that a refusal has its status
        else:
            result = await result_for(request, asked.row)
            completion, events, first = Completion(asked, result), None, piece_of(result)
        if not asked.stream:
            return JSONResponse(completion.whole([piece async for piece in _pieces(first, events)]))
        closing = BackgroundTask(_close, events)
        return StreamingResponse(completion.stream(_pieces(first, events)), 200, None, "text/event-stream", closing)

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", "waiting": len(batcher)})

    async def models(_: Request) -> Response:
        model = {"id": "leofusion", "object": "model", "created": 0, "owned_by": "leofusion"}
        return JSONResponse({"object": "list", "data": [model]})

    routes = [
        Route("/v1/answer", answer, methods=["POST"]),
        Route("/v1/chat/completions", chat, methods=["POST"]),
        Route("/v1/models", models),
        Route("/health", health),
        Route("/", partial(_page, "index.html")),
        *(Route(f"/{name}", partial(_page, name)) for name in ("page.js", "page.css")),
    ]
    handlers = dict.fromkeys((Refusal, HTTPException), _refused)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)


async def _page(name: str, _: Request) -> Response:
    return FileResponse(PAGE / name, headers=PAGE_HEADERS)


async def _refused(_: Request, error: Any) -> Response:
    return (error if isinstance(error, Refusal) else Refusal(error.status_code, error.detail)).response()


async def _parsed[Body: BaseModel](request: Request, schema: type[Body]) -> Body:
    try:
        return schema.model_validate_json(await request.body())
    except ValidationError as error:
        # Of the forms that a value may take, the one that it came furthest in.
        problem = max(error.errors(include_input=False)[:20], key=lambda problem: len(problem["loc"]))
        where = ".".join(str(step) for step in problem["loc"] if "[" not in str(step)) or "The request"
        raise Refusal(400, f"{where[:200]}: {problem['msg'][:300]}.") from None


async def _prepared(task_of: Callable[[ImageSources], Any], sources: ImageSources) -> Any:
    try:
        return await run_in_threadpool(task_of, sources)
    except ValueError as error:
        raise Refusal(400, str(error)) from None


async def _events(batcher: Batcher, job: Job, request: Request) -> AsyncGenerator[Any]:
    """A job's events, with its errors raised. It is given up as soon as the client leaves."""

    async def watch() -> None:
        await request.receive()
        batcher.abandon(job)
        job.events.put_nowait(ValueError("The client has left."))

    batcher.submit(job)
    watcher = asyncio.create_task(watch())
    try:
        while not isinstance(event := await job.events.get(), Exception):
            yield event
        status = 503 if getattr(event, "is_outage", False) else 400 if isinstance(event, ValueError) else 500
        raise Refusal(status, str(event))
    finally:
        watcher.cancel()
        batcher.abandon(job)


async def _pieces(piece: Piece, events: AsyncGenerator[Any] | None) -> AsyncIterator[Piece]:
    yield piece
    while events and not piece.finish_reason:
        yield (piece := await anext(events))
    await _close(events)


async def _close(events: AsyncGenerator[Any] | None) -> None:
    if events:
        await events.aclose()
