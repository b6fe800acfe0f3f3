"""Saves a patched Llama whole in the middle of its training, with the results of its next step.

    python python/tests/stored/1.1/llama.py

Release 1.1.0 made llama.pt, with Python 3.10, PyTorch 2.10 and transformers 5.0.0. The file stands
for what users have on disk: never make it again with a later release. Only that version of
transformers runs it; patched.py stores what every version can be tested with.
"""

from pathlib import Path

import torch
import transformers

from libloss.transformers import patch

if __name__ == "__main__":
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=1100,
        hidden_size=4,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.3,
        tie_word_embeddings=True,
    )
    model, tokens = patch(transformers.LlamaForCausalLM(config)), torch.arange(8)[None]
    loss = model(tokens, labels=tokens).loss
    (gradient,) = torch.autograd.grad(loss, model.model.norm.weight)
    stored = {"model": model, "tokens": tokens, "loss": loss.detach(), "gradient": gradient}
    torch.save(stored, Path(__file__).with_suffix(".pt"))
