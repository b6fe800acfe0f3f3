"""The public docstrings: their examples run, and their parameters and defaults are the code's."""

import ast
import dataclasses
import doctest
import inspect
import re
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import libloss
from libloss._docs import entries, sections

# Each public module, with the packages that it needs and that its examples take as imported.
MODULES = {
    "libloss": (),
    "libloss.boosting": (),
    "libloss.jax": ("jax",),
    "libloss.sklearn": ("sklearn",),
    "libloss.torch": ("torch",),
    "libloss.transformers": ("torch", "transformers"),
}
INSTALLED = {name: needs for name, needs in MODULES.items() if all(map(find_spec, needs))}
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(import_module, INSTALLED)
    for name in module.__all__
    if callable(getattr(module, name))
}
METHODS = {
    f"{owner.__name__}.{name}": method
    for owner in (libloss.LinearData, libloss.boosting.Adapter)
    for name, method in vars(owner).items()
    if inspect.isfunction(method) and not name.startswith("_")
}
RESULTS = [name for name in PUBLIC if name.endswith(("Result", "LogProbs", "Adapter"))]
OTHERS = [name for name in PUBLIC if name.endswith(("Warning", "Error"))]
CALLED = {name: each for name, each in PUBLIC.items() if name not in RESULTS + OTHERS} | METHODS


def listed(documented, *titles):
    """The type and the default of each name in these sections."""
    found = sections(inspect.getdoc(documented))
    text = "\n".join(found.get(title, "") for title in titles)
    lines = (entry.splitlines()[0].partition(" : ") for entry in entries(text).values())
    return {name: kind for names, _, kind in lines for name in names.split(", ")}


def parameters(documented):
    return listed(documented, "Parameters", "Other Parameters")


def defaults(documented):
    stated = {
        name: kind.partition(", default ")[2] for name, kind in parameters(documented).items()
    }
    return {name: ast.literal_eval(value) for name, value in stated.items() if value}


def arguments(function):
    """Those with names of their own, and whether there are `**options` too."""
    every = inspect.signature(function).parameters
    named = {name: p for name, p in every.items() if p.kind != p.VAR_KEYWORD and name != "self"}
    return named, any(p.kind == p.VAR_KEYWORD for p in every.values())


def left_to_the_original(documented):
    """A drop-in's summary names what it replaces, whose parameters it need not repeat."""
    summary = inspect.getdoc(documented).splitlines()[0]
    if not (match := re.search(r"`((?:torch|sklearn)\.[\w.]+)\.(\w+)`", summary)):
        return set()
    original = getattr(import_module(match[1]), match[2], None)
    return set(arguments(original)[0]) if original else set()


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        """With a custom objective, LightGBM 4.0 prints warnings whatever its verbosity."""
        return super().check_output(want, re.sub(r"(?m)^\[LightGBM\].*\n", "", got), optionflags)


def run_examples(name, documented):
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(documented))
    assert examples
    for package in re.findall(r"(?m)^import (\w+)", "".join(each.source for each in examples)):
        pytest.importorskip(package)
    needs = INSTALLED[name.rpartition(".")[0] or name]
    imported = {"np": np, "libloss": libloss} | {each: import_module(each) for each in needs}
    report = []
    test = doctest.DocTest(examples, imported, name, None, None, None)
    doctest.DocTestRunner(Checker(), verbose=False).run(test, out=report.append, clear_globs=False)
    if report:
        pytest.fail(report[0], pytrace=False)


@pytest.mark.parametrize("name", ["libloss", *PUBLIC])
def test_examples(name):
    run_examples(name, PUBLIC.get(name, libloss))


@pytest.mark.parametrize("name", PUBLIC | METHODS)
def test_shared_text_is_filled_in(name):
    assert not re.search(r"(?m)^ *\{[\w ]+\}$", (PUBLIC | METHODS)[name].__doc__)


@pytest.mark.parametrize("name", CALLED)
def test_parameters_are_the_signatures(name):
    documented = CALLED[name]
    (named, has_options), described = arguments(documented), parameters(documented)
    assert named.keys() - left_to_the_original(documented) <= described.keys()
    assert has_options or described.keys() <= named.keys()

    stated = defaults(documented)
    for each in named.keys() & described.keys():
        default, kind = named[each].default, described[each]
        if each in stated:
            assert stated[each] == default, each
        elif kind.endswith("optional"):  # scikit-learn has words for a value that is not given
            assert default in (None, "deprecated"), each
        elif kind:  # a module's parameters only refer to its function's
            assert default is inspect.Parameter.empty, each


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if name.count(".") == 1 and name in CALLED]
)
def test_options_have_their_stated_defaults(name, monkeypatch):
    """The signature hides `**options`, so the example's call is repeated with each spelt out."""
    function, calls = PUBLIC[name], []
    named, has_options = arguments(function)
    if not has_options:
        return

    def recording(*positional, **keywords):
        calls.append((positional, keywords))
        return function(*positional, **keywords)

    monkeypatch.setattr(name, recording)
    run_examples(name, function)
    positional, keywords = calls[0]
    options = dict.fromkeys(parameters(function)) | defaults(function)
    options = {option: value for option, value in options.items() if option not in named}
    plain, spelt_out = (function(*positional, **given | keywords) for given in ({}, options))
    assert repr(spelt_out) == repr(plain)


@pytest.mark.parametrize("name", RESULTS)
def test_attributes_are_the_fields(name):
    result = PUBLIC[name]
    if dataclasses.is_dataclass(result):
        fields = {field.name for field in dataclasses.fields(result)}
    else:
        fields = {name for name, each in vars(result).items() if inspect.isdatadescriptor(each)}
    assert listed(result, "Attributes").keys() == fields
