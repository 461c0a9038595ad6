"""From templates and figures to the text of a page."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import jinja2
from etils import epath
from matplotlib.figure import Figure

from yolojax import filesystem
from yolojax.reports import text

GREY = "#57606a"


def render(template: str, content: Mapping[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("yolojax.reports", "."),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "embedded": _embedded,
        "text": text.markdown_text,
        "table": text.markdown_table,
        "code": text.markdown_code,
    }
    return templates.get_template(template).render(content)


def write_files(folder: epath.Path, files: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Each file's name and text come by its kind, and its path goes back by its kind."""
    for name, content in files.values():
        filesystem.write_bytes(folder / name, content.encode(errors="replace"))
    return {kind: str(folder / name) for kind, (name, _) in files.items()}


def as_svg(figure: Figure) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _embedded(picture: bytes) -> str:
    kind = "svg+xml" if picture.startswith(b"<") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
