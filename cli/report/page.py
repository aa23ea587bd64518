"""Filling in a template and writing the page."""

import base64
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ...episodes.checks.findings import episode_name
from ...support.files import atomic_path
from ...support.json_files import plain
from ...support.terminal import counted, figure

MOST_ROWS = 5000
VIDEO_BYTES = 6 << 20  # with Plotly's 5 MB and the tables, this keeps a page under 20 MB


def write_page(path: Path, template: str, plots: dict[str, Any], **context: Any) -> None:
    """`plots` goes to the page's script, and `context` to the template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gymreel.cli"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "counted": counted, "episode_name": episode_name, "breakable": _breakable}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(template).render(
        plots=plain(plots), plotly=Markup(get_plotlyjs()), version=version("gymreel"), most_rows=MOST_ROWS, **context
    )
    with atomic_path(path) as draft:
        draft.write_bytes(page.encode(errors="replace"))  # a file's name need not be Unicode


def _breakable(name: object) -> Markup:
    """A name that a narrow column wraps at its underscores."""
    return Markup("_<wbr>").join(str(name).split("_"))


def inlined(video: Path) -> str:
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"
