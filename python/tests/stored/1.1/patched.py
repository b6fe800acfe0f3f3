"""Stores patched models whole, with the release that is installed.

    python python/tests/stored/1.1/patched.py

Release 1.1.0 made patched_*.pickle, with Python 3.10, PyTorch 2.10, transformers 5.0 and PEFT 0.18.
They stand for what users have on disk: never make them again with a later release.

A pickled model only runs on the version of transformers that made it. So the files hold the modules
that the patch changed and those around them, and only name the rest, which `load` takes from a new
model.
"""

import pickle
from pathlib import Path

import torch
import transformers

from libloss.transformers import patch

FOLDER = Path(__file__).parent
CASES = "new", "stepped", "keep_logits", "peft"


def parts(model):
    base = model.get_base_model() if hasattr(model, "peft_config") else model
    named = {name: getattr(base, name) for name in ("model", "config", "generation_config")}
    if base is not model:
        named["peft_config"] = model.peft_config
    return named | {"weight": base.lm_head.weight}


def store(case, model):
    names = {id(part): name for name, part in parts(model).items()}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            return names.get(id(part))

    with (FOLDER / f"patched_{case}.pickle").open("wb") as file:
        Pickler(file, protocol=2).dump(model)  # the protocol of torch.save


def load(case, donor):
    """The stored model, completed by a plain Llama, which has LoRA in the case of PEFT."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name):
            return parts(donor)[name]

    with (FOLDER / f"patched_{case}.pickle").open("rb") as file:
        model = Unpickler(file).load()
    for stored, new in zip(model.modules(), donor.modules(), strict=True):
        for name, value in vars(new).items():  # what later versions have added
            vars(stored).setdefault(name, value)
    return model


if __name__ == "__main__":
    import peft

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = torch.arange(8)[None]
    for case in CASES:
        config = transformers.LlamaConfig(vocab_size=1100, num_hidden_layers=1, **sizes)
        model = patch(transformers.LlamaForCausalLM(config), keep_logits=case == "keep_logits")
        if case == "peft":
            options = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])
            model = peft.get_peft_model(model, options)
        if case != "new":
            model(tokens, labels=tokens).loss.backward()
        store(case, model)
