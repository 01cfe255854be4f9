"""The routes. Those that touch the session never wait in between, so its changes come one at a time."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from ..processing.pictures import ImageSource, open_pages
from ..serving.app import parsed_body, refusal_response
from ..serving.refusals import Refusal
from .session import Session
from .views import view_of

PAGE = Path(__file__).with_name("page")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # no other site may show the pictures
    "Cache-Control": "no-store",  # the next review has other pictures under the same numbers
}
LONGEST_SIDE = 2048
MAX_ANSWER_CHARACTERS = 10_000
MOVED_ON = "Nothing was saved: the review had moved on, perhaps in another tab."


class RowRequest(BaseModel):
    """`id` is the row that the page showed, so that a page that is out of date changes nothing."""

    id: str


class LabelRequest(RowRequest):
    answer: str = Field(max_length=MAX_ANSWER_CHARACTERS)
    is_new: bool = False


def build_app(session: Session) -> Starlette:
    api = Api(session)
    routes = [
        Route("/state", api.state),
        Route("/label", api.label, methods=["POST"]),
        Route("/skip", api.skip, methods=["POST"]),
        Route("/undo", api.undo, methods=["POST"]),
        Route("/pictures/{number:int}/{position:int}", api.picture),
        Route("/", partial(_page, "index.html")),
        Route("/page.js", partial(_page, "page.js")),
        Route("/page.css", partial(_page, "page.css")),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((Refusal, HTTPException), refusal_response))


class Api:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.pictures = {item.number: item.row["images"] for item in session.items.values()}

    async def state(self, _: Request) -> Response:
        return JSONResponse(view_of(self.session), headers=HEADERS)

    async def label(self, request: Request) -> Response:
        asked = await parsed_body(request, LabelRequest)
        self._check_turn(asked)
        return self._after(partial(self.session.label, asked.answer, asked.is_new))

    async def skip(self, request: Request) -> Response:
        self._check_turn(await parsed_body(request, RowRequest))
        return self._after(partial(self.session.label, None))

    async def undo(self, request: Request) -> Response:
        asked = await parsed_body(request, RowRequest)
        if not self.session.last or self.session.last.id != asked.id:
            raise Refusal(409, MOVED_ON)
        return self._after(self.session.undo)

    def _check_turn(self, asked: RowRequest) -> None:
        if not self.session.turn or self.session.turn.id != asked.id:
            raise Refusal(409, MOVED_ON)

    def _after(self, change: Callable[[], None]) -> Response:
        try:
            change()
        except (ValueError, OSError) as error:
            raise Refusal.of_error(error) from None
        return JSONResponse(view_of(self.session), headers=HEADERS)

    async def picture(self, request: Request) -> Response:
        try:
            source = self.pictures[request.path_params["number"]][request.path_params["position"]]
        except LookupError:
            raise Refusal(404, "The data has no such picture.") from None
        try:
            content = await run_in_threadpool(_as_jpeg, source)
        except ValueError as error:
            raise Refusal(422, str(error)) from None
        return Response(content, media_type="image/jpeg", headers=HEADERS)


def _as_jpeg(source: ImageSource) -> bytes:
    """Decoded as members see it, so a browser shows any format, and a file that is no picture is never sent."""
    picture = _stacked(open_pages(source))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=92, subsampling=0, comment=b"")
    return content.getvalue()


def _stacked(pages: list[Image.Image]) -> Image.Image:
    """One below the other. The most pages that a file may have are still within a JPEG's height."""
    for page in pages:
        page.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    sheet = Image.new("RGB", (max(page.width for page in pages), sum(page.height for page in pages)), "white")
    top = 0
    for page in pages:
        sheet.paste(page, (0, top))
        top += page.height
    return sheet


async def _page(name: str, _: Request) -> Response:
    return FileResponse(PAGE / name, headers=HEADERS)
