"""Puts a trainer of TRL on libloss's heads. Importing this module does not import TRL."""

from typing import Any

from torch import nn
from transformers import PreTrainedModel

from libloss.transformers import _trl_distillation, _trl_scores
from libloss.transformers._trainer import is_trainer
from libloss.transformers._trl_references import References
from libloss.transformers._trl_steps import Steps

_RELEASE = "1.21"  # as in pyproject.toml. TRL's heads change between minor releases
_TRAINERS = (
    *("SFTTrainer", "DPOTrainer", "KTOTrainer", "GRPOTrainer", "RLOOTrainer"),
    "DistillationTrainer",
)


def is_trl_trainer(x: Any) -> bool:
    return is_trainer(x) and bool(_trl_classes(x))


def patch_trainer(trainer: Any, keep_logits: bool) -> None:
    """Changes the trainer in place. A refusal changes nothing."""
    if reason := _obstacle(trainer):
        raise TypeError(f"cannot patch {type(trainer).__name__}: {reason}")
    if not hasattr(trainer, "_libloss_steps"):
        _install(trainer)
    trainer._libloss_steps.expects_logits = keep_logits


def unpatch_trainer(trainer: Any) -> None:
    if hasattr(trainer, "_libloss_references"):
        trainer._libloss_references.restore()
        del trainer._libloss_references
    if hasattr(trainer, "_libloss_steps"):
        vars(trainer).pop("_libloss_steps").remove()
    _trl_distillation.remove(trainer)


def _install(trainer: Any) -> None:
    models = list(_models(trainer).values())
    steps = Steps(trainer, models[0], [] if _distils(trainer) else models)
    if getattr(trainer, "precompute_ref_logps", False):
        references = References(trainer, [model.get_output_embeddings() for model in models])
        with steps.running():
            references.replace()
        trainer._libloss_references = references
    if _distils(trainer):
        _trl_distillation.install(trainer)
    steps.install()
    trainer._libloss_steps = steps


def _trl_classes(trainer: Any) -> list[type]:
    return [kind for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")]


def _distils(trainer: Any) -> bool:
    return any(kind.__name__ == "DistillationTrainer" for kind in _trl_classes(trainer))


def _models(trainer: Any) -> dict[str, Any]:
    """Those whose heads the trainer runs, without their wrappers, by the name that errors use."""
    models = {"model": trainer.model, "reference model": getattr(trainer, "ref_model", None)}
    for name, teacher in getattr(trainer, "teacher_models", {}).items():
        models["teacher" if name is None else f"teacher {name!r}"] = teacher
    return {
        role: next((m for m in model.modules() if isinstance(m, PreTrainedModel)), model)
        for role, model in models.items()
        if model is not None
    }


def _obstacle(trainer: Any) -> str | None:
    from trl import __version__

    if not __version__.startswith(f"{_RELEASE}."):
        return (
            f"libloss is tested with TRL {_RELEASE}, and this is {__version__}: "
            "pip install 'libloss[trl]'"
        )
    # An experimental trainer may derive from a known one, and never call its head.
    owners = [k for k in _trl_classes(trainer) if {"compute_loss", "_compute_loss"} & set(vars(k))]
    if not owners or owners[0].__name__ not in _TRAINERS:
        return f"its loss is not that of {', '.join(_TRAINERS[:-1])} or {_TRAINERS[-1]}"
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        return "DeepSpeed or FSDP shards its model"
    distils = _distils(trainer)
    for role, model in _models(trainer).items():
        own = _trl_distillation.model_obstacle if distils else _trl_scores.obstacle
        if reason := _head_obstacle(model) or own(model):
            return f"its {role} {reason}"
    return _trl_distillation.obstacle(trainer) if distils else None


def _head_obstacle(model: nn.Module) -> str | None:
    if not isinstance(model, PreTrainedModel):
        return f"is a {type(model).__name__}, not a model of transformers"
    weight = model.get_output_embeddings().weight
    if not weight.is_cpu:
        return f"has its head on the device {weight.device}, not on the CPU"
    if type(weight) is not nn.Parameter:
        return f"has a head whose weight is a {type(weight).__name__}, not a plain Parameter"
    return None
