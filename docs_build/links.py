"""Points links at the site. Authors link to files of the repository, which also works in JupyterLab."""

import posixpath
import re
from pathlib import Path

from docs_build import ROOT

LINK = re.compile(r"(?P<ticks>`+).+?(?P=ticks)|\]\((?P<target>[\w./-]+)(?P<anchor>#[^)\s]*)?\)", re.S)


def linked_files(text: str, origin: Path) -> list[Path]:
    """The files that the Markdown of the file `origin` links to."""
    return [(origin.parent / link["target"]).resolve() for link in LINK.finditer(text) if link["target"]]


def site_path(file: Path) -> str:
    """Where a file of the repository appears among the site's pages."""
    path = file.relative_to(ROOT).as_posix()
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    if file.suffix == ".ipynb":
        return f"lessons/{file.stem}.md"
    return f"source/{path}.md"


def relink(text: str, origin: Path) -> str:
    def replace(link: re.Match) -> str:
        if not link["target"]:
            return link[0]
        target = site_path((origin.parent / link["target"]).resolve())
        here = posixpath.dirname(site_path(origin))
        return f"]({posixpath.relpath(target, here or '.')}{link['anchor'] or ''})"

    return LINK.sub(replace, text)
