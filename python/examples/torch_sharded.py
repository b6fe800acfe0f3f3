"""Two processes each hold part of a language model's head, and get what one process would."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.multiprocessing.spawn import spawn

import libloss.torch

ROWS, FEATURES, VOCABULARY = 64, 32, 1001
BOUNDS = [0, 600, VOCABULARY]  # shards need not be equal


def work(rank: int, meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=2)
    torch.manual_seed(0)
    hidden = torch.randn(ROWS, FEATURES, requires_grad=True)
    head = torch.randn(VOCABULARY, FEATURES, requires_grad=True)
    labels = torch.randint(VOCABULARY, (ROWS,))
    labels[::7] = -100

    first, last = BOUNDS[rank : rank + 2]
    own_head = head[first:last]
    loss = libloss.torch.sharded_cross_entropy(
        hidden @ own_head.T, labels, first_class=first, vocabulary=VOCABULARY, label_smoothing=0.1
    )
    by_hidden, by_own_head = torch.autograd.grad(loss, (hidden, own_head))
    dist.all_reduce(by_hidden)  # every shard's logits depend on the hidden states

    whole = F.cross_entropy(hidden @ head.T, labels, label_smoothing=0.1)
    expected = torch.autograd.grad(whole, (hidden, head))
    torch.testing.assert_close(loss, whole)
    torch.testing.assert_close(by_hidden, expected[0], rtol=1e-4, atol=1e-7)
    torch.testing.assert_close(by_own_head, expected[1][first:last], rtol=1e-4, atol=1e-7)
    print(f"classes {first} to {last - 1}: loss {loss:.6f}, in one process {whole:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as directory:
        spawn(work, (f"file://{directory}/meeting",), nprocs=2)
