"""The reference log-probabilities that DPO and KTO store under `precompute_ref_log_probs`.

Their losses subtract these from the policy's, so both must come from the same head: TRL's rounds
16-bit logits, and libloss's does not. The trainer stores them as it is built, before any patch.
"""

from typing import Any

import torch

from libloss import __version__

_COLUMNS = "ref_chosen_logps", "ref_rejected_logps", "ref_logps", "ref_KL_logps"
_SPLITS = "train", "eval"


class References:
    """Moves a trainer's stored columns to libloss's head, and back."""

    def __init__(self, trainer: Any, heads: list[Any]) -> None:
        self._trainer, self._hash = trainer, trainer._precompute_model_hash
        is_mixed = trainer.accelerator.mixed_precision != "no"
        self._are_rounded = is_mixed or any(head.weight.itemsize < 4 for head in heads)
        self._replaced: list[tuple[Any, Any]] = []  # each of our data sets, and TRL's

    def replace(self) -> None:
        """To be called while libloss's head answers."""
        trainer = self._trainer
        # TRL's cache is keyed by this hash and the data, and must never mix the two heads' results.
        settings = trainer.accelerator.mixed_precision, getattr(trainer, "ld_alpha", None)
        before = _data_sets(trainer)
        self._move("patch", f"{self._hash} libloss {__version__} {settings}")
        self._replaced = [(ours, before[key]) for key, ours in _data_sets(trainer).items()]

    def restore(self) -> None:
        """To be called while TRL's head answers."""
        self._move("unpatch", self._hash)

    def _move(self, action: str, new_hash: str) -> None:
        """A failure changes nothing."""
        trainer = self._trainer
        given = _data_sets(trainer)
        kept = {k: old for k, data in given.items() for new, old in self._replaced if new is data}
        missing = {key: data for key, data in given.items() if key not in kept}
        if missing and (reason := self._obstacle(missing)):
            if self._are_rounded:
                raise TypeError(
                    f"cannot {action} {type(trainer).__name__}: in 16 bits its precomputed "
                    f"reference log-probabilities need the policy's head, but {reason}"
                )
            missing = {}  # the heads then differ only in the last bits
        old_hash, trainer._precompute_model_hash = trainer._precompute_model_hash, new_hash
        try:
            computed = {key: _recomputed(trainer, key[0], data) for key, data in missing.items()}
        except BaseException:
            trainer._precompute_model_hash = old_hash
            raise
        _store(trainer, kept | computed)

    def _obstacle(self, data_sets: dict[tuple[str, Any], Any]) -> str | None:
        from trl.trainer.utils import hash_module

        trainer = self._trainer
        for (split, _), data in data_sets.items():
            if not _is_precomputed(data):
                return (
                    f"those in its {split}_dataset are not the ones that it computed. "
                    "Change that data set afterwards, or set precompute_ref_log_probs=False"
                )
        if _trained_only_adapters(trainer):
            return None
        if hash_module(trainer.ref_model or trainer.model) != self._hash:
            return (
                "the reference model is gone: its weights have changed since the trainer was "
                "built. Do this before you train or load weights, or pass a ref_model"
            )
        return None


def _data_sets(trainer: Any) -> dict[tuple[str, Any], Any]:
    """Those that have the columns, by their split and, if that has several, their name."""
    found = {}
    for split in _SPLITS:
        given = getattr(trainer, f"{split}_dataset")
        for name, data in given.items() if isinstance(given, dict) else [(None, given)]:
            if _columns(data):
                found[split, name] = data
    return found


def _store(trainer: Any, data_sets: dict[tuple[str, Any], Any]) -> None:
    for (split, name), data in data_sets.items():
        given = getattr(trainer, f"{split}_dataset")
        setattr(trainer, f"{split}_dataset", data if name is None else {**given, name: data})
    vars(trainer).pop("_eval_dataloaders", None)  # which persistent workers keep


def _columns(data: Any) -> list[str]:
    return [name for name in getattr(data, "column_names", None) or () if name in _COLUMNS]


def _is_precomputed(data: Any) -> bool:
    """TRL writes the columns to a file of their own, which a selection of rows still refers to."""
    from datasets import Dataset

    names = _columns(data)
    files = (Dataset.from_file(file["filename"]) for file in getattr(data, "cache_files", ()))
    return any(
        file.column_names == names and all(file.data[n].equals(data.data[n]) for n in names)
        for file in files
    )


def _trained_only_adapters(trainer: Any) -> bool:
    """TRL then finds the reference by turning them off."""
    configs = getattr(trainer.model, "peft_config", {}).values()
    keeps_base = bool(configs) and all(getattr(c, "bias", "none") == "none" for c in configs)
    return keeps_base and trainer.ref_model is None and trainer.state.global_step > 0


def _recomputed(trainer: Any, split: str, data: Any) -> Any:
    args, model = trainer.args, trainer.ref_model or trainer.model
    rows = args.precompute_ref_batch_size or getattr(args, f"per_device_{split}_batch_size")
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.random.fork_rng(devices=[]):  # a data loader draws a seed
            return trainer._precompute_ref_logps(data.remove_columns(_columns(data)), split, rows)
    finally:
        for module, mode in modes:
            module.training = mode
