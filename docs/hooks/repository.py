"""MkDocs hook: brings the README, and the files outside docs/ that pages link to, into the site.

The pages link to those files by relative paths, which is right on a forge. In the site the README
is the home page, and each other file is a page under repository/. A link to a directory becomes
plain text.
"""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
# The first alternative passes over code, where brackets and parentheses make no link.
LINK = re.compile(
    r"(?ms:^ *```.*?^ *```)|\[(?P<text>[^\[\]]*)\]\((?P<path>[\w./-]+)(?P<part>#\S*?)?\)"
)
LANGUAGES = {".c": "c", ".h": "c", ".py": "python"}

log = logging.getLogger("mkdocs.hooks.repository")


def place_in_site(path: str) -> str:
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"repository/{path.removesuffix('.md')}.md"


def listing(path: str) -> str:
    """A source file as a page, which the search leaves out."""
    language, source = LANGUAGES.get(Path(path).suffix, "text"), (ROOT / path).read_text("utf-8")
    return f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{language}\n{source}````\n"


def relinked(path: str, linked: list[str]) -> str:
    """A Markdown file with the site's links. Appends the files that it links to to `linked`."""

    def relink(link: re.Match[str]) -> str:
        if link["path"] is None:
            return link[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link["path"]))
        if (ROOT / target).is_dir():
            return link["text"]
        if not (ROOT / target).is_file():
            log.warning("%s links to %s, which does not exist", path, target)
            return link["text"]
        linked.append(target)
        here = posixpath.dirname(place_in_site(path))
        relative = posixpath.relpath(f"/{place_in_site(target)}", f"/{here}")
        return f"[{link['text']}]({relative}{link['part'] or ''})"

    return LINK.sub(relink, (ROOT / path).read_text("utf-8"))


def on_files(files: Files, config: MkDocsConfig) -> None:
    pending = ["README.md"]
    for page in files.documentation_pages():
        if not page.generated_by:
            page.content_string = relinked(f"docs/{page.src_uri}", pending)
    while pending:
        path = pending.pop()
        if files.get_file_from_path(place_in_site(path)) is None:
            content = relinked(path, pending) if path.endswith(".md") else listing(path)
            files.append(File.generated(config, place_in_site(path), content=content))
