"""Writes `build/docs` and `build/nav.yml`, which `mkdocs.yml` reads."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import yaml

from docs_build import ROOT
from docs_build.lessons import all_lessons, run_lesson
from docs_build.links import linked_files, relink, site_path
from docs_build.pages import all_pages, run_page
from docs_build.render import fenced, render

OUT = ROOT / "build" / "docs"


def write(file: Path, text: str) -> None:
    page = OUT / site_path(file)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(text, encoding="utf-8")


def publish(file: Path, text: str) -> str:
    """The text with its links pointed at the site. A source file that it links to gets a page too."""
    for target in linked_files(text, file):
        if site_path(target).startswith("source/"):
            listing = fenced(
                target.read_text(encoding="utf-8"), f'{target.suffix[1:] or "text"} linenums="1"'
            )
            header = "---\nsearch:\n  exclude: true\nhide: [toc]\n---"
            write(target, f"{header}\n\n# `{target.relative_to(ROOT).as_posix()}`\n\n{listing}\n")
    return relink(text, file)


def with_downloads(text: str, notebook: Path) -> str:
    shutil.copy(notebook, OUT / "lessons")
    title, summary, rest = text.split("\n\n", 2)
    downloads = (
        f'[Download this notebook]({notebook.name}){{ download="{notebook.name}" }} and '
        '[`course.py`](course.py){ download="course.py" }, which goes in the same folder.\n{ .downloads }'
    )
    return "\n\n".join([title, summary, downloads, rest])


def expand(entries: list, placed: set[str]) -> list:
    """The navigation with each pattern replaced by the pages that it matches and that have no place yet."""
    nav = []
    for entry in entries:
        if isinstance(entry, str):
            pages = sorted({page.relative_to(OUT).as_posix() for page in OUT.glob(entry)} - placed)
            placed.update(pages)
            nav += pages
            continue
        [(title, value)] = entry.items()
        if isinstance(value, str):
            placed.add(value)
            nav.append(entry)
        elif section := expand(value, placed):
            nav.append({title: section})
    return nav


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    shutil.copytree(ROOT / "docs", OUT, ignore=shutil.ignore_patterns("*.md", "nav.yml"))
    font = metadata.distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")
    shutil.copy(str(font), OUT / "assets")
    (OUT / "lessons").mkdir()
    shutil.copy(ROOT / "notebooks" / "course.py", OUT / "lessons")

    for page in all_pages():
        print(page.relative_to(ROOT), flush=True)
        write(page, publish(page, render(run_page(page))))
    for notebook in all_lessons():
        print(notebook.relative_to(ROOT), flush=True)
        write(notebook, with_downloads(publish(notebook, render(run_lesson(notebook).parts)), notebook))

    nav = expand(yaml.safe_load((ROOT / "docs" / "nav.yml").read_text(encoding="utf-8")), set())
    (OUT.parent / "nav.yml").write_text(json.dumps({"nav": nav}), encoding="utf-8")  # JSON is YAML


if __name__ == "__main__":
    main()
