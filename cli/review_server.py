"""The local web server of `gymreel view`. It answers only the page that it served, and no path leads to a file."""

import json
import socket
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import click
import flask
from flask import request
from plotly.offline import get_plotlyjs
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from ..support.errors import ConfigError, DatasetError
from ..support.json_files import plain
from .report import render
from .review import FRAMES_OF_A_SHEET, Review
from .suggestions import convert_command

_ROWS_AT_FIRST = 100
_MOST_REQUEST_BYTES = 1 << 20
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def review_server(review: Review, port: int) -> BaseWSGIServer:
    """A server that listens on loopback only. Call it while the command runs, whose options the page repeats."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"port {port} cannot be used: {error.strerror}. --port 0 takes any free one") from None
    with listener:
        host, port = listener.getsockname()
        return make_server(host, port, _app(review), threaded=True, request_handler=_Quiet, fd=listener.fileno())


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_: Any) -> None:
        pass


def _is_from_our_page() -> bool:
    """Any port will do, since an SSH tunnel may change it. Another site's name may have been made to point here."""
    origin = request.headers.get("Origin")
    return (
        urlsplit(f"//{request.host}").hostname in _LOOPBACK_NAMES
        and origin in (None, f"http://{request.host}")
        and request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    )


def _text(message: str, status: int) -> flask.Response:
    return flask.Response(message.encode(errors="replace"), status, mimetype="text/plain")


def _listing() -> tuple[str, str, bool]:
    return request.args.get("query", ""), request.args.get("sort", ""), request.args.get("descending") == "true"


def _app(review: Review) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_REQUEST_BYTES
    dataset, command_line = review.dataset, click.get_current_context()
    answering, filming = threading.Lock(), threading.Lock()  # apart, so that decoding never holds up a decision

    @app.before_request
    def refuse_other_sites() -> flask.Response | None:
        return None if _is_from_our_page() else _text("Type or paste this address: other pages may not use it.", 403)

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    for kind in (ConfigError, DatasetError, OSError):
        app.register_error_handler(kind, lambda error: _text(str(error), 400))

    def route(path: str, method: str = "GET") -> Callable[[Callable[[], Any]], None]:
        """For a function that answers in JSON."""

        def add(answer: Callable[[], Any]) -> None:
            def respond() -> flask.Response:
                with answering, command_line.scope(cleanup=False):
                    return flask.Response(json.dumps(plain(answer())), mimetype="application/json")

            app.add_url_rule(path, path, respond, methods=[method])

        return add

    @app.get("/")
    def page() -> bytes:
        lacks_cameras = any(len(dataset.episodes_without(name)) < len(dataset) for name in dataset.absent_cameras)
        with answering, command_line.scope(cleanup=False):
            command = convert_command(
                str(review.file), command_line.params["split"], "-edited", bool(dataset.skipped) or lacks_cameras
            )
        sizes = {"rows": _ROWS_AT_FIRST, "sheet": FRAMES_OF_A_SHEET}
        return render("view.html", plots=sizes, title=dataset.path.name, format=dataset.format, command=command)

    @app.get("/plotly.js")
    def plotly() -> flask.Response:
        return flask.Response(get_plotlyjs(), mimetype="text/javascript")

    @app.get("/frames")
    def frames() -> flask.Response:
        with filming:
            sheet = review.frames(request.args["id"], request.args.get("sheet", 0, int))
        return flask.Response(sheet, mimetype="image/jpeg")

    @route("/checks")
    def checks() -> Any:
        return {"checks": review.checks.passes, "is_done": review.checks.is_done}

    @route("/episodes")
    def episodes() -> Any:
        return review.episodes(*_listing(), request.args.get("count", _ROWS_AT_FIRST, int))

    @route("/neighbour")
    def neighbour() -> Any:
        return review.neighbour(request.args["id"], request.args["way"], *_listing())

    @route("/episode")
    def episode() -> Any:
        name = request.args["id"]
        scene = review.scene(name, request.args.get("finding", None, int)) if "scene" in request.args else {}
        return {**review.episode(name), **scene}

    @route("/edit", "POST")
    def edit() -> Any:
        body = request.get_json()
        if not (isinstance(body, dict) and isinstance(body.get("id"), str) and isinstance(body.get("changes"), dict)):
            raise ConfigError('an edit is {"id": ID, "changes": {...}}')
        review.decide(body["id"], body["changes"])
        return {"saved": f"Saved to {review.file}"}

    @route("/undo", "POST")
    def undo() -> Any:
        request.get_json()  # a form on another site cannot send JSON
        name = review.undo()
        return {"id": name, "saved": "Nothing to undo." if name is None else f"Undone, and saved to {review.file}"}

    return app
