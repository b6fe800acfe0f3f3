"""Fine-tunes distilgpt2 on Python's language reference, and scores a held-out part of it.

It downloads the model (350 MB). With --plain, PyTorch does the same job alone.
"""

import argparse
import resource
import sys
import time
from pydoc_data.topics import topics

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import libloss.torch
import libloss.transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plain", action="store_true", help="without libloss")
parser.add_argument("--autocast", action="store_true", help="multiply in bfloat16")
parser.add_argument("--steps", type=int, default=10)
given = parser.parse_args()

name = "distilbert/distilgpt2"
model = AutoModelForCausalLM.from_pretrained(name)
if not given.plain:
    libloss.transformers.patch(model)

text = "\n".join(topics.values())[:200_000]
tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0]
held_out, *batches = tokens[: len(tokens) // 1024 * 1024].view(-1, 4, 256)


def score(batch: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each next token's log-probability, and the entropy of its prediction."""
    model.eval()
    if given.plain:
        logs = model(batch, use_cache=False).logits[:, :-1].float().log_softmax(-1)
        return logs.gather(-1, batch[:, 1:, None])[..., 0], -(logs.exp() * logs).sum(-1)
    hidden = model.base_model(batch, use_cache=False).last_hidden_state
    head = model.get_output_embeddings().weight
    return libloss.torch.linear_log_probs(hidden, head, batch, shift=1, entropy=True)[:2]


def report(when: str) -> float:
    start = time.perf_counter()
    with torch.no_grad(), torch.autocast("cpu", enabled=given.autocast):
        log_prob, entropy = score(held_out)
    seconds = time.perf_counter() - start
    assert entropy is not None
    print(f"{when}: perplexity {(-log_prob.mean()).exp():.2f}, entropy {entropy.mean():.3f}")
    return seconds


scorings, steps = [report("before")], []
torch.manual_seed(0)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
model.train()
for step in range(given.steps):
    start = time.perf_counter()
    batch = batches[step % len(batches)]
    with torch.autocast("cpu", enabled=given.autocast):
        loss = model(batch, labels=batch, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    steps.append(time.perf_counter() - start)
scorings.append(report("after"))

peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
    1 if sys.platform == "darwin" else 1024
)
print(f"step {min(steps):.3f} s, scoring {min(scorings):.3f} s, peak memory {peak / 1e6:.0f} MB")
