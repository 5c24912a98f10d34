"""The routes of the HTTP server. Importing this needs the extra `serve`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsmith.core.errors import InputError
from recsmith.core.version import VERSION
from recsmith.serving.batching import Batcher
from recsmith.serving.live import Watcher
from recsmith.serving.messages import MOST_BODY_BYTES, Health, Problem, Recommendations, RecommendRequest

_MOST_WAITING = 1_024
_MOST_FAULTS_NAMED = 5
_LONGEST_PLACE = 100
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"model": Problem, "description": "The body cannot be read."},
    413: {"model": Problem, "description": f"The body has more than {MOST_BODY_BYTES:,} bytes."},
    422: {"model": Problem, "description": "A field is wrong, or the model cannot use it."},
    429: {"model": Problem, "description": f"{_MOST_WAITING:,} requests are waiting already."},
}


def make_app(watcher: Watcher) -> FastAPI:
    """Make the application that answers with the watcher's model."""

    @asynccontextmanager
    async def watch_while_serving(_: FastAPI) -> AsyncIterator[None]:
        with watcher.watching():
            yield

    app = FastAPI(
        title="recsmith",
        version=VERSION,
        description="Next-item recommendations from one model. There is no login.",
        lifespan=watch_while_serving,
        exception_handlers={RequestValidationError: _explain_fields, InputError: _explain_input},
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(_BodyLimit)
    batcher = Batcher(lambda: watcher.current)

    @app.post("/recommend", responses=_REFUSALS)
    async def recommend(request: RecommendRequest) -> Recommendations:
        """List the best items for one user."""
        if batcher.waiting >= _MOST_WAITING:
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "Too many requests are waiting. Try again later.")
        return await batcher.ask(request)

    @app.get("/health")
    async def health() -> Health:
        """Say which model is being served."""
        live = watcher.current
        items = len(live.recommender.catalogue)
        return Health(status="ok", kind=live.kind, model=live.key, items=items, reload_error=watcher.error)

    return app


async def _explain_fields(_: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own answer repeats the input, which fails on values that JSON or UTF-8 cannot hold."""
    faults: dict[str, str] = {}
    for fault in error.errors():
        field, *inside = fault["loc"][1:] or ["the body"]
        place = "the body" if isinstance(field, int) else str(field)[:_LONGEST_PLACE]
        place += "".join(f"[{index}]" for index in inside if isinstance(index, int))
        faults.setdefault(place, f"{place}: {fault['msg']}.")
    return _refuse(" ".join(list(faults.values())[:_MOST_FAULTS_NAMED]))


async def _explain_input(_: Request, error: InputError) -> JSONResponse:
    return _refuse(str(error).replace("=`", "`"))  # an argument of `suggest` is a field here


def _refuse(reason: str) -> JSONResponse:
    return JSONResponse({"detail": reason.encode(errors="replace").decode()}, HTTPStatus.UNPROCESSABLE_ENTITY)


class _BodyLimit:
    """Stops reading a body once it is too large, whether or not it declared its length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                reason = f"The body has more than {MOST_BODY_BYTES:,} bytes. Send a shorter history, or fewer ids."
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
            return message

        await self._app(scope, receive_within_limit, send)
