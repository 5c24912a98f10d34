"""`serve`: a saved model behind HTTP."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from recsmith.core.errors import UnavailableError
from recsmith.core.extras import import_extra
from recsmith.core.progress import logger
from recsmith.io.atomic import expand
from recsmith.serving.live import Watcher
from recsmith.serving.opening import open_model

_SECONDS_TO_FINISH = 20


def serve(
    model_dir: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    items: str | Path | None = None,
    embeddings: Sequence[str | Path] = (),
    sids: str | Path | None = None,
    known_only: bool = False,
    device: str = "auto",
    model_class: type | str | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Answer `POST /recommend` and `GET /health` until SIGTERM or Ctrl-C. It needs the extra `serve`.

    There is no login. When the model or one of the other files is replaced, the new one is picked up.

    Args:
        model_dir: A saved model of any kind.
        host: The address to listen on. By default, only this machine can connect.
        port: The port. With 0, a free one is chosen.
        items: The item table as it is now, for titles, and for `with_new_items` if the model reads content.
        embeddings: Tables of vectors, by which new items are compared instead.
        sids: For a generator, a later state of its SID table.
        known_only: Whether to take no new item from `items`.
        device: Where to score: `auto`, `cpu`, `cuda` or `cuda:N`.
        model_class: For a model of your own, its class or its import path.
        on_ready: It is called with the server's address, once the model is open and connections are accepted.

    Example:
        >>> recsmith.serve("runs/demo/models/sasrec", port=8000)  # doctest: +SKIP
    """
    uvicorn = import_extra("uvicorn", "serve")
    import_extra("fastapi", "serve")
    from recsmith.serving.app import make_app

    folder = expand(model_dir)
    tables = [expand(path) for path in (items, sids, *embeddings) if path is not None]
    with _listen(host, port) as listener:
        watcher = Watcher(
            folder, tables, partial(open_model, folder, device, model_class, sids, items, embeddings, known_only)
        )
        config = uvicorn.Config(make_app(watcher), log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        server = uvicorn.Server(config)
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        if not ipaddress.ip_address(address).is_loopback:
            logger.warning("Other machines can connect, and there is no login. Put a proxy that has one in front.")
        with _stopping_on_signals(server.handle_exit):
            logger.info(
                "Serving the %s model in %s at %s. Its routes are at %s/docs.", watcher.current.kind, folder, url, url
            )
            if on_ready is not None:
                on_ready(url)
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UnavailableError(
            f"Cannot listen on port {port} of {host}: {error}. Choose another `port=` or `host=`."
        ) from error
    # asyncio sets this only on sockets of its own. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _stopping_on_signals(stop: Callable[..., None]) -> Iterator[None]:
    """uvicorn raises a signal again once it has finished its requests, which would end the process as a failure."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
