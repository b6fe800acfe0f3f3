"""What each job takes and gives, read from the binder's tables (python/src/jobs/)."""

from dataclasses import dataclass

from libloss import _core


@dataclass(frozen=True, eq=False)
class Job:
    """Names are those of the NumPy function's keywords, and for outputs those of the struct."""

    name: str
    inputs: tuple[str, ...]  # the first decides the type of the results
    numbers: frozenset[str]  # which may be traced
    settings: frozenset[str]  # which may not
    gradients: dict[str, str]  # for an input, the output that holds the gradient by it
    has_row_terms: bool
    without_outputs: dict[str, bool]  # the keywords with which the NumPy function only checks


def _describe(name: str) -> Job:
    fields = _core.job_fields[name]

    def members(wanted: str) -> dict[str, str]:
        """From the struct's names to the keywords."""
        return {member: keyword for member, keyword, kind, _ in fields if kind == wanted}

    inputs, outputs = members("input"), members("output")
    gradients = {keyword: f"{member}_gradient" for member, keyword in inputs.items()}
    if "gradient" in outputs:
        gradients[next(iter(inputs.values()))] = "gradient"
    gradients = {keyword: output for keyword, output in gradients.items() if output in outputs}
    return Job(
        name,
        tuple(inputs.values()),
        frozenset(members("number").values()),
        frozenset(members("setting").values()),
        gradients,
        any(member == "terms" and is_per_row for member, _, _, is_per_row in fields),
        dict.fromkeys(["value", *(outputs[output] for output in gradients.values())], False),
    )


JOBS = {name: _describe(name) for name in _core.job_fields}
CATALOGUE = JOBS["evaluate"]  # the job of every loss that has one prediction and one target
