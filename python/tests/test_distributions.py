"""The entropy, the divergences of logits, and the focal and multi-margin losses, from NumPy."""

import numpy as np
import pytest
from reference import softmax

import libloss

CE = libloss.softmax_cross_entropy
RANDOM = np.random.default_rng(0)
STUDENT, TEACHER = 2 * RANDOM.standard_normal((2, 6, 45))
LABEL, WEIGHT = RANDOM.integers(45, size=6), RANDOM.uniform(0.5, 2, 6)


def kl(p, q):
    return (p * np.log(p / q)).sum(-1)


def js(q, p, beta=0.3):
    m = beta * p + (1 - beta) * q
    return beta * kl(p, m) + (1 - beta) * kl(q, m)


def at_label(x):
    return x[np.arange(len(x)), LABEL]


def hinges(z):
    h = 0.5 + z - at_label(z)[:, None]
    return np.where((h.real > 0) & (np.arange(45) != LABEL[:, None]), h, 0)


def entropy(z):
    return -kl(softmax(z), 1)


def gradient_of(terms, z):
    """By complex steps, which do not cancel. Rows do not interact."""
    return np.column_stack([terms(z + 1e-30j * axis).imag * 1e30 for axis in np.eye(z.shape[1])])


def assert_close(found, wanted, error=1e-12):
    np.testing.assert_allclose(found, wanted, rtol=error, atol=error * np.abs(wanted).max())


DIVERGENCES = {
    "kl_divergence_with_logits": ({}, lambda q, p: kl(p, q)),
    "reverse_kl_divergence_with_logits": ({}, kl),
    "js_divergence_with_logits": ({"beta": 0.3}, js),
}
LABELLED = {
    "softmax_focal": (
        {"gamma": 1.5},
        lambda z: -((1 - at_label(softmax(z))) ** 1.5) * np.log(at_label(softmax(z))),
    ),
    "multi_margin": ({"margin": 0.5}, lambda z: hinges(z).mean(-1)),
    "squared_multi_margin": ({"margin": 0.5}, lambda z: (hinges(z) ** 2).mean(-1)),
}


@pytest.mark.parametrize("name", DIVERGENCES)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_divergence_has_a_gradient_by_either_side(name, axis):
    options, divergence = DIVERGENCES[name]

    def terms(student, teacher):
        return WEIGHT / WEIGHT.sum() * divergence(softmax(student / 2), softmax(teacher / 2))

    logits = (np.moveaxis(z, 1, axis).copy() for z in (STUDENT, TEACHER))
    found = getattr(libloss, name)(
        *logits, temperature=2, sample_weight=WEIGHT, target_grad=True, axis=axis, **options
    )
    assert_close(found.value, terms(STUDENT, TEACHER).sum())
    by_student, by_teacher = (np.moveaxis(g, axis, 1) for g in (found.grad, found.target_grad))
    assert_close(by_student, gradient_of(lambda z: terms(z, TEACHER), STUDENT))
    assert_close(by_teacher, gradient_of(lambda z: terms(STUDENT, z), TEACHER))


@pytest.mark.parametrize("name", LABELLED)
def test_a_loss_of_labels_alone_and_in_a_linear_model(name):
    options, terms = LABELLED[name]
    found = getattr(libloss, name)(STUDENT, LABEL, reduction="none", **options)
    assert_close(found.value, terms(STUDENT))
    assert_close(found.grad, gradient_of(terms, STUDENT))
    model = libloss.linear(np.eye(6), STUDENT.T, LABEL, name, reduction="sum", **options)
    assert_close(model.grad_weight.T, found.grad)


def test_the_entropy_alone_and_beside_the_cross_entropy():
    alone = libloss.entropy(STUDENT, reduction="none")
    assert_close(alone.value, entropy(STUDENT))
    assert_close(alone.grad, gradient_of(entropy, STUDENT))

    def terms(z):
        return -np.log(at_label(softmax(z))) - WEIGHT * entropy(z)

    both = CE(STUDENT, LABEL, reduction="none", entropy=True, entropy_weight=-WEIGHT)
    assert_close(both.entropy, entropy(STUDENT))
    assert_close(both.value, terms(STUDENT))
    assert_close(both.grad, gradient_of(terms, STUDENT))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: libloss.entropy(STUDENT, hess=True), r"hess.* is no output of entropy"),
        (lambda: libloss.entropy(STUDENT, target_grad=True), "is no output of entropy"),
        (lambda: libloss.softmax_focal(STUDENT, TEACHER), "takes class labels"),
        (lambda: libloss.multi_margin(STUDENT, LABEL + 45), r"must be in \[0, 45\)"),
        (lambda: libloss.js_divergence_with_logits(STUDENT, TEACHER, beta=0), "beta"),
        (lambda: libloss.js_divergence_with_logits(STUDENT, TEACHER, beta=1), "beta"),
        (lambda: CE(STUDENT, LABEL, entropy_weight=TEACHER), "one value per row"),
        (lambda: CE(STUDENT, LABEL, entropy_weight=WEIGHT, hess=True), "no Hessian"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
