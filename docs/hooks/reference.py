"""MkDocs hook: makes a page of each public function's and class's docstring.

It imports libloss and the frameworks, because the docstrings get their shared text on import.
reference/index.md orders the pages. A name in its tables belongs to the module of the heading
above, and becomes a link. A public name that the tables lack is a warning.
"""

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from libloss._docs import sections

INDEX = "reference/index.md"
MODULES = ["libloss"] + [
    f"libloss.{name}" for name in ("torch", "transformers", "jax", "sklearn", "boosting")
]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(import_module, MODULES)
    for name in module.__all__
    if callable(getattr(module, name))
}
LISTS = "Parameters", "Other Parameters", "Attributes", "Returns", "Raises", "Warns"
NAME = re.compile(r"(?<!\[)`([\w.]+)`")
LINE_WIDTH = 80

log = logging.getLogger("mkdocs.hooks.reference")


# ---- A docstring as Markdown ---------------------------------------------------------------------


def linked(text: str, module: str, but: set[str]) -> str:
    """Each `name` in the module, or in full, becomes a link. Parameters are among the `but`."""

    def link(code: re.Match[str]) -> str:
        name = code[1] if "." in code[1] else f"{module}.{code[1]}"
        return f"[{code[0]}]({name}.md)" if name in PUBLIC and code[1] not in but else code[0]

    return NAME.sub(link, text)


def definitions(text: str, module: str) -> str:
    """NumPy's "name : type" and its indented text, as a definition list."""
    items = []
    for head, body in re.findall(r"(?m)^(\S.*)((?:\n .*)*)", text):
        names, _, kind = head.partition(" : ")
        term = ", ".join(f"`{name}`" for name in names.split(", "))
        if not kind and " " in names.replace(", ", ""):  # a result, which has a type alone
            term, kind = "", names
        term += f" *{kind}*" if kind else ""
        items.append(f"{term.strip()}\n:   {' '.join(body.split())}")
    return "\n\n".join(items)


def as_markdown(docstring: str, module: str, but: set[str], heading: str) -> str:
    parts = []
    # The shared options are many, so they come after the example.
    for title, text in sorted(
        sections(docstring).items(), key=lambda s: s[0] == "Other Parameters"
    ):
        text = definitions(text, module) if title in LISTS else text
        text = re.sub(r"(?m)^>>>.*(\n.+)*", r"```pycon\n\g<0>\n```", text)
        parts += [heading.format(title) if title else "", linked(text, module, but)]
    return "\n\n".join(parts)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    every = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in every if each.name != "self"]


def signature(name: str, function: Callable[..., Any]) -> str:
    """Without the annotations, and over several lines if it is long."""
    listed = str(inspect.Signature(parameters(function)))[1:-1]
    if len(f"{name}({listed})") > LINE_WIDTH:
        items = re.split(r", (?![^()]*\))", listed)
        lines = [items[0]]
        for item in items[1:]:
            if len(f"    {lines[-1]}, {item},") > LINE_WIDTH:
                lines.append(item)
            else:
                lines[-1] += f", {item}"
        listed = "".join(f"\n    {line}," for line in lines) + "\n"
    return f"```python\n{name}({listed})\n```"


def members(owner: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that libloss defines and documents."""
    if not inspect.isclass(owner) or owner.__name__ == "Partition":  # whose are the solver's
        return
    seen = {"forward"}  # a module's docstring describes its call
    for base in owner.__mro__:
        for name, member in vars(base).items() if base.__module__.startswith("libloss") else ():
            function = member.fget if isinstance(member, property) else member
            is_own = inspect.isfunction(function) and function.__module__.startswith("libloss")
            if is_own and member.__doc__ and name[0] != "_" and name not in seen:
                seen.add(name)
                yield name, member


def page_of(name: str) -> str:
    documented, (module, _, short) = PUBLIC[name], name.rpartition(".")
    docstring = inspect.getdoc(documented) or ""
    is_called = not re.search(r"(Result|LogProbs|Adapter|Warning|Error)$", name)
    heads = re.findall(r"(?m)^(\w[\w, ]*) : ", docstring)
    own = dict(members(documented))
    but = {short, *own, *", ".join(heads).split(", ")}
    parts = [f"# {name}", signature(name, documented) if is_called else ""]
    parts.append(as_markdown(docstring, module, but, "## {}"))
    for member_name, member in own.items():
        parts.append(f"## {short}.{member_name}")
        parts.append("" if isinstance(member, property) else signature(member_name, member))
        parts.append(as_markdown(inspect.getdoc(member) or "", module, but, "**{}**"))
    return "\n\n".join(parts)


# ---- The index, and the hooks --------------------------------------------------------------------


def by_module(index: str) -> Iterator[tuple[str, str]]:
    """Each line, with the module that the last heading of the second level names."""
    module = ""
    for line in index.splitlines():
        if line.startswith("## "):
            module = line[3:].strip("`")
        yield module, line


def on_config(config: MkDocsConfig) -> None:
    pages: dict[str, dict[str, str]] = {module: {} for module in MODULES}
    for module, line in by_module(Path(config.docs_dir, INDEX).read_text("utf-8")):
        for short in NAME.findall(line.rpartition(" | ")[0]) if line.startswith("|") else ():
            if f"{module}.{short}" in PUBLIC:
                pages[module][short] = f"reference/{module}.{short}.md"
            else:
                log.warning("%s lists %s.%s, which is not public", INDEX, module, short)
    for name in PUBLIC:
        module, _, short = name.rpartition(".")
        if short not in pages[module]:
            log.warning("%s does not list %s", INDEX, name)
    reference = next(item["Reference"] for item in config.nav if "Reference" in item)
    for module, listed in pages.items():
        reference.append({module: [{short: page} for short, page in listed.items()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in PUBLIC:
        files.append(File.generated(config, f"reference/{name}.md", content=page_of(name)))


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.src_uri != INDEX:
        return markdown
    return "\n".join(linked(line, module, set()) for module, line in by_module(markdown))
