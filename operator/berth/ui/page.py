"""The page's files: as they are served, and as one file that holds its data."""

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable

from berth.errors import BerthError
from berth.ui import views
from berth.ui.source import Source

INDEX = "index.html"
# Trusted Types make the browser refuse any text that would be taken for markup.
POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
_EXPORTED = ("cluster", "queues", "quotas")
_IMPORT = re.compile(r'(?<= from ")\.[^"]+(?=";$)', re.MULTILINE)
_LINKED = re.compile(r"<!-- files -->.*<!-- end -->", re.DOTALL)


def static_files(folder: Traversable | None = None, prefix: str = "") -> dict[str, str]:
    """Their texts, by path."""
    found: dict[str, str] = {}
    for each in (folder or files("berth.ui") / "static").iterdir():
        if each.is_dir():
            found |= static_files(each, f"{prefix}{each.name}/")
        elif each.name.endswith((".html", ".css", ".js")):
            found[prefix + each.name] = each.read_text("utf-8")
    return found


def about(source: Source, mode: str = "") -> dict[str, str]:
    mode = mode or ("snapshot" if source.saved else "live")
    return {"mode": mode, "name": source.name, "namespace": source.api.default_namespace}


async def exported(source: Source) -> str:
    """A view that the user may not see says so in the file, unless none can be seen."""
    answers: dict[str, object] = {"about": about(source, "export")}
    errors = []
    for name in _EXPORTED:
        try:
            answers[name] = json.loads(await views.answer(source, views.PLAIN[name]))
        except BerthError as error:
            errors.append(error)
            answers[name] = {"kind": "refused", "error": str(error)}
    if len(errors) == len(_EXPORTED):
        raise errors[0]
    return _as_one_file(static_files(), answers)


def _as_one_file(texts: Mapping[str, str], answers: Mapping[str, object]) -> str:
    modules = {f"berth/{path}": _data_url(path, text) for path, text in texts.items() if path.endswith(".js")}
    imports, start = json.dumps({"imports": modules}), 'import "berth/main.js";'
    style = "\n".join(text for path, text in sorted(texts.items()) if path.endswith(".css"))
    policy = f"{POLICY}; script-src data: {_hash(imports)} {_hash(start)}; style-src {_hash(style)}"
    # Without a "<", no name can end the element.
    data = json.dumps(answers, separators=(",", ":")).replace("<", "\\u003c")
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>\n'
        f'<script type="importmap">{imports}</script>\n<script type="module">{start}</script>\n'
        f'<script type="application/json" id="answers">{data}</script>'
    )
    return _LINKED.sub(lambda _: head, texts[INDEX])


def _data_url(path: str, text: str) -> str:
    """Such a module has no folder, so it must import the others by the names that the map gives them."""
    folder = posixpath.join("berth", posixpath.dirname(path))
    text = _IMPORT.sub(lambda found: posixpath.normpath(posixpath.join(folder, found[0])), text)
    return f"data:text/javascript;base64,{base64.b64encode(text.encode()).decode()}"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
