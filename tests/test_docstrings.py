"""Each public name's docstring is complete. `test_docs.py` runs the examples."""

import doctest
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import bayestransport as bt

API = (Path(__file__).resolve().parents[1] / "docs/api.md").read_text(encoding="utf-8")
LISTED = {
    name: members.split(", ")
    for name, members in re.findall(r"bayestransport\.(\w+)\n +options: {members: \[(.*)\]}", API)
}
EVERY_METHOD = ["Fit", "Prior", "Result", "SelectionDiagram", "Target"]
# Users never call these constructors.
MADE_BY_THE_PACKAGE = {
    "AdmissibleSets", "BayesTransportError", "BayesTransportWarning", "Diagnostics", "EValue",
    "Fit", "Identification", "IndividualEffects", "OpenPath", "PredictionRisk", "PriorPredictive",
    "Result", "Support", "Target", "TippingPoint", "WeightingCheck",
}  # fmt: skip


def members(name, *, every=False):
    owner = getattr(bt, name)
    names = [m for m in dir(owner) if not m.startswith("_")] if every else LISTED[name]
    fields = getattr(owner, "__dataclass_fields__", {})
    return {f"{name}.{m}": getattr(owner, m) for m in names if m not in fields}


PUBLIC = {name: getattr(bt, name) for name in bt.__all__}
IN_REFERENCE = PUBLIC | {key: value for name in LISTED for key, value in members(name).items()}
METHODS = {key: value for name in EVERY_METHOD for key, value in members(name, every=True).items()}
CALLED = {
    name: value
    for name, value in (IN_REFERENCE | METHODS).items()
    if callable(value) and name not in MADE_BY_THE_PACKAGE
}


def section(value, title):
    # Not `getdoc`, which would pass off a parent's docstring as this one's.
    _, *parts = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True)).get(title, "")


def returned(value):
    if isinstance(value, property | cached_property):
        value = value.fget if isinstance(value, property) else value.func
    return None if inspect.isclass(value) else inspect.signature(value).return_annotation


@pytest.mark.parametrize("name", CALLED)
def test_each_parameter_is_described_once_and_so_is_what_is_returned(name):
    value = CALLED[name]
    entries = re.findall(r"^(\S.*)\n +\S", section(value, "Parameters"), re.MULTILINE)
    described = [parameter for entry in entries for parameter in entry.split(", ")]
    assert sorted(described) == sorted(set(inspect.signature(value).parameters) - {"self"})
    assert bool(section(value, "Returns")) == (returned(value) not in (None, "None"))


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_is_run(name):
    examples = doctest.DocTestParser().get_examples(section(PUBLIC[name], "Examples"))
    assert any("bayestransport as bt" in example.source for example in examples)
    assert len(examples) > 1
    # These two need another library's sampler, so their examples stop short of it.
    is_cut_short = any(doctest.SKIP in example.options for example in examples)
    assert is_cut_short == (name in ("from_bambi", "from_pymc"))


def test_the_types_that_are_returned_are_public():
    annotations = " ".join(inspect.formatannotation(returned(v)) for v in IN_REFERENCE.values())
    own = set(re.findall(r"bayestransport(?:\.\w+)*\.(\w+)", annotations))
    assert "Result" in own
    assert own <= set(PUBLIC)
