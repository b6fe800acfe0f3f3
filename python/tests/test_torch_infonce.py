"""The manual's InfoNCE, by `linear_cross_entropy`, against its definition in float64."""

import pytest

torch = pytest.importorskip("torch")

from libloss.torch import linear_cross_entropy, strict  # noqa: E402


def by_libloss(queries, keys, temperature):
    return linear_cross_entropy(queries, keys, torch.arange(len(queries)), temperature=temperature)


def by_definition(queries, keys, temperature):
    similarities = queries @ keys.T / temperature
    return (similarities.logsumexp(1) - similarities.diagonal()).mean()


@pytest.mark.parametrize("variant", ["plain", "hard negatives", "symmetric", "learned"])
def test_the_loss_and_its_gradients(variant):
    results = []
    for loss, dtype in (by_libloss, torch.float32), (by_definition, torch.float64):
        torch.manual_seed(0)
        embeddings = torch.randn(3, 70, 12).to(dtype).requires_grad_()
        queries, keys, negatives = torch.nn.functional.normalize(embeddings, dim=-1)
        temperature = torch.tensor(0.0625, dtype=dtype, requires_grad=variant == "learned")
        if variant == "hard negatives":
            keys = torch.cat([keys, negatives])
        with strict():
            value = loss(queries, keys, temperature)
            if variant == "symmetric":
                value = (value + loss(keys, queries, temperature)) / 2
        value.backward()
        results.append((value, embeddings.grad, temperature.grad))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6, check_dtype=False)
