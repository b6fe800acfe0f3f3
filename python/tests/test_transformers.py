"""A patched model against an unpatched copy of it."""

import copy
import functools
import inspect
import re
import warnings
from types import MethodType

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from libloss.torch import FallbackError, strict  # noqa: E402
from libloss.transformers import NotFusedWarning, patch, unpatch  # noqa: E402

VOCABULARY = 1100
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,  # for logits that a cap changes
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES = {
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": {},
    "phi": {},  # a bias
    "gemma2": {"head_dim": 8, "final_logit_softcapping": 1.5},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
    "mixtral": {"num_local_experts": 2, "output_router_logits": True},  # a second loss
}
SEQUENCE = {"d_ff": 16, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": 0}
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
MASKED = {"roberta": {}, "distilbert": {"hidden_dim": 16}, "modernbert": {}}
SEQ2SEQ = {"t5": SEQUENCE, "bart": BART | {"decoder_ffn_dim": 8}}
FAMILIES |= MASKED | SEQ2SEQ


def new_model(family="llama", **more):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL | FAMILIES.get(family, {}) | more)
    kind = "MaskedLM" if family in MASKED else "Seq2SeqLM" if family in SEQ2SEQ else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).train()
    if family == "bart":
        model.final_logits_bias.normal_()
    return model


def new_batch(rows=3):
    tokens = torch.randint(3, VOCABULARY, (rows, 12), generator=torch.Generator().manual_seed(1))
    labels = tokens.clone()
    for row in range(rows):
        labels[row, : row + 1] = -100
    return {"input_ids": tokens, "labels": labels}


def is_unread(logits):
    return type(logits) is not torch.Tensor and logits.is_unseen()


def assert_same_step(
    plain, patched, *, skips=True, tolerance=2e-5, autocast=False, is_strict=True, **more
):
    outputs = []
    for model in (plain, patched):
        model.zero_grad()
        torch.manual_seed(0)  # for dropout
        with torch.autocast("cpu", enabled=autocast), strict(is_strict):
            outputs.append(model(**new_batch(), **more))
        outputs[-1].loss.backward()
    expected, found = outputs
    torch.testing.assert_close(found.loss, expected.loss.float(), rtol=tolerance / 4, atol=0)
    assert is_unread(found.logits) == skips
    assert (found.logits.shape, found.logits.dtype) == (
        expected.logits.shape,
        expected.logits.dtype,
    )
    assert torch.equal(found.logits, expected.logits)
    assert_same_gradients(plain, patched, tolerance)


def assert_same_gradients(plain, patched, tolerance=2e-5):
    largest = max(p.grad.abs().max().item() for p in plain.parameters() if p.grad is not None)
    for ours, theirs in zip(patched.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=0, atol=tolerance * largest)


def assert_says_why(run, reason):
    """Two runs give one warning, and one under `strict` an error."""
    with warnings.catch_warnings(record=True) as caught, strict(False):
        warnings.simplefilter("always")
        run()
        run()
    (message,) = (str(w.message) for w in caught if w.category is NotFusedWarning)
    assert re.search(reason, message)
    with strict(), pytest.raises(FallbackError, match=reason):
        run()


def assert_not_fused(plain, patched, reason, **more):
    with pytest.warns(NotFusedWarning, match=reason):
        assert_same_step(plain, patched, skips=False, is_strict=False, **more)
    assert_says_why(functools.partial(patch(patched), **new_batch(), **more), reason)


def pair(family="llama", **more):
    return new_model(family, **more), patch(new_model(family, **more))


def seeded(model, **more):
    torch.manual_seed(0)
    return model(**new_batch(), **more)


def adapted(model, target="q_proj", task="CAUSAL_LM", **more):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    options = {"target_modules": [target], "init_lora_weights": False} | more
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_training_skips_the_logits_and_changes_nothing_else(family):
    assert_same_step(*pair(family))


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "roberta", "bart"])
def test_sixteen_bits(family):
    plain, patched = pair(family)
    assert_same_step(plain, patched, autocast=True, tolerance=0.03)
    assert_same_step(plain.bfloat16(), patched.bfloat16(), tolerance=0.03)


@pytest.mark.parametrize(
    "more",
    [
        {"num_items_in_batch": 77},
        {"num_items_in_batch": torch.tensor(77)},
        {"shift_labels": new_batch()["labels"].flip(1)},
    ],
)
def test_arguments_of_the_loss(more):
    assert_same_step(*pair(), **more)


@pytest.mark.parametrize("family", ["gemma2", "roberta", "modernbert", "bart"])
def test_logits_in_evaluation_without_labels_and_on_request(family):
    plain, patched = pair(family)
    tokens = new_batch()["input_ids"]
    assert_same_step(plain, patched)
    assert type(patched(tokens).logits) is torch.Tensor
    with pytest.warns(NotFusedWarning, match="evaluation mode"):
        assert_same_step(plain.eval(), patched.eval(), skips=False)
    assert torch.equal(patched(tokens).logits, plain(tokens).logits)
    if plain.can_generate():
        assert torch.equal(*(m.generate(tokens, max_new_tokens=2) for m in (plain, patched)))
    assert_same_step(plain.train(), patch(patched.train(), keep_logits=True), skips=False)
    assert "LibLoss" in patched(**new_batch()).loss.grad_fn.name()


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_tuple_keeps_its_places(family):
    expected, found = (seeded(m, return_dict=False) for m in pair(family))
    assert len(found) == len(expected)
    assert is_unread(found[1])
    torch.testing.assert_close(found[:2], expected[:2])


def test_rows_without_a_label_are_not_multiplied():
    """If they were, their NaNs would reach the head's gradient."""
    patched, batch = patch(new_model("roberta", tie_word_embeddings=False)), new_batch()
    unlabelled = (batch["labels"] == -100)[..., None]
    patched.lm_head.layer_norm.register_forward_hook(
        lambda _, __, hidden: hidden.masked_fill(unlabelled, torch.nan)
    )
    patched(**batch).loss.backward()
    assert patched.lm_head.decoder.weight.grad.isfinite().all()


def test_a_batch_without_a_label_is_as_in_pytorch():
    batch = new_batch()
    batch["labels"].fill_(-100)
    models = pair("roberta")
    for model in models:
        loss = model(**batch).loss
        assert loss.isnan()
        loss.backward()
    assert_same_gradients(*models)


def test_a_models_own_options_of_the_cross_entropy():
    models = pair("distilbert")
    weight = torch.linspace(0.5, 2, VOCABULARY)
    for model in models:
        (name,) = (n for n, m in model.named_children() if type(m) is torch.nn.CrossEntropyLoss)
        setattr(model, name, torch.nn.CrossEntropyLoss(weight, label_smoothing=0.2))
    assert_same_step(*models)


def test_a_model_that_reads_its_logits_gets_them():
    options = {"z_loss_coefficient": 0.1, "attn_layer_indices": [0], "mamba_n_heads": 2}
    plain, patched = pair("bamba", **options)
    assert_not_fused(plain, patched, "applies logsumexp", use_cache=False)


def test_a_scale_that_is_no_temperature():
    assert_not_fused(*pair("cohere", logit_scale=-0.5), "applies mul")


class Squashed(torch.nn.Linear):
    def forward(self, input):
        return super().forward(input).sin()


def test_an_unknown_head_keeps_its_logits():
    models = pair()
    for model in models:
        model.lm_head.__class__ = Squashed
    assert_not_fused(*models, "the head is a .*Squashed")


@pytest.mark.parametrize("family", ["llama", "roberta"])  # whose lm_head holds the linear layer
def test_a_hook_on_the_head_sees_logits(family):
    models = pair(family)
    assert_same_step(*models)
    for model in models:
        model.lm_head.register_forward_hook(lambda _, __, logits: logits.clamp_(max=0.5))
    assert_not_fused(*models, "a hook on its .* could read the logits")


def test_a_hook_before_the_head_sees_its_input():
    models = pair()
    for model in models:
        model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0].clamp(max=0.5))
    assert_same_step(*models)


def test_a_forward_on_the_object_reads_the_logits():
    models = new_model(), new_model()
    for model in models:

        @functools.wraps(type(model).forward)
        def forward(self, **arguments):
            output = type(self).forward(self, **arguments)
            output.loss += output.logits.square().mean()
            return output

        model.forward = MethodType(forward, model)
    assert_same_step(models[0], patch(models[1]), skips=False)


class Penalised(transformers.LlamaForCausalLM):
    def forward(self, **arguments):
        output = super().forward(**arguments)
        output.loss += output.logits.square().mean()
        return output


def test_an_unknown_forward_keeps_its_logits():
    plain = Penalised(new_model().config)
    assert_not_fused(plain, patch(copy.deepcopy(plain)), "its forward is from test_transformers")


@pytest.mark.parametrize("family", ["llama", "roberta", "t5"])
def test_training_without_labels_is_reported(family):
    patched, tokens = patch(new_model(family)), new_batch()["input_ids"]
    more = {"decoder_input_ids": tokens} if family in SEQ2SEQ else {}
    with strict(), torch.no_grad():
        patched(tokens, **more)
    assert_says_why(lambda: patched(tokens, **more), r"without labels.*patch\(trainer\)")
    with strict():
        patched(**new_batch())
        patched(tokens, **more)


@pytest.mark.parametrize("patches_first", [False, True])
def test_trl_going_past_the_patch_is_reported(patches_first):
    trl = pytest.importorskip("trl.trainer.utils")
    model = new_model()
    if patches_first:
        patch(model)(**new_batch())
    trl.add_fused_lm_head(model)
    if not patches_first:
        patch(model)
    assert_says_why(lambda: model(**new_batch(), fused_lm_head=True), r"TRL .*patch\(trainer\)")
    assert_same_step(new_model(), model)
    assert_same_step(new_model(), patch(unpatch(model)))


@pytest.mark.parametrize("family", ["llama", "roberta"])
def test_training_in_evaluation_mode_is_reported(family):
    model = patch(new_model(family)).eval()
    with strict():
        seeded(model).logits.sum().backward()
    assert_says_why(lambda: seeded(model).loss.backward(), r"evaluation mode.*model\.train\(\)")
    with strict():
        seeded(patch(model, keep_logits=True)).loss.backward()


def test_a_fused_loss_that_goes_unused_is_reported():
    model = patch(new_model())
    with strict():
        output = seeded(model)
        (output.loss + output.logits.mean()).backward()
    assert_says_why(lambda: seeded(model).logits.mean().backward(), "own loss goes unused")


def test_refusals_name_the_model():
    model = new_model()
    with pytest.raises(TypeError, match=r"LlamaModel: .* finds no language-model head"):
        patch(model.model)
    with pytest.raises(TypeError, match="not Linear"):
        patch(model.lm_head)
    model.loss_function = torch.nn.functional.mse_loss
    with pytest.raises(TypeError, match="LlamaForCausalLM: its loss is mse_loss"):
        patch(model)


def test_a_bad_label_is_an_error_and_leaves_the_head_as_it_was():
    _, patched = pair()
    batch = new_batch()
    with pytest.raises(IndexError, match=str(VOCABULARY)):
        patched(batch["input_ids"], labels=torch.full_like(batch["labels"], VOCABULARY))
    assert type(patched.lm_head(torch.ones(16))) is torch.Tensor


def test_checkpointing_and_resizing():
    models = pair("gpt2")
    assert_same_step(*models)
    for model in models:
        torch.manual_seed(0)
        model.gradient_checkpointing_enable()
        model.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)
    assert_same_step(*models)


@pytest.mark.parametrize("patches_first", [False, True])
@pytest.mark.parametrize("target", ["q_proj", "lm_head"])
def test_peft(patches_first, target):
    model = new_model()
    patched = adapted(patch(model), target) if patches_first else patch(adapted(model, target))
    if target == "lm_head":
        assert_not_fused(adapted(new_model(), target), patched, "the head is a peft.*lora")
    else:
        assert_same_step(adapted(new_model(), target), patched)


@pytest.mark.parametrize("patches_first", [False, True])
@pytest.mark.parametrize(
    ("family", "target", "task"),
    [("llama", "q_proj", "CAUSAL_LM"), ("t5", "q", "SEQ_2_SEQ_LM"), ("roberta", "query", None)],
)
@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_a_head_that_peft_saves(family, target, task, patches_first):
    adapt = functools.partial(adapted, target=target, task=task, modules_to_save=["lm_head"])
    plain, model = adapt(new_model(family)), new_model(family)
    patched = adapt(patch(model)) if patches_first else patch(adapt(model))
    for model in plain, patched:
        model.get_output_embeddings().weight.data.mul_(2)  # so that the copy is not the original
    assert_same_step(plain, patched)
    with plain.disable_adapter(), patched.disable_adapter():
        expected, found = (seeded(m) for m in (plain, patched))
    assert is_unread(found.logits)
    torch.testing.assert_close(found.loss, expected.loss)


def test_patching_twice_and_unpatching():
    plain, patched = pair()
    assert inspect.signature(patched.forward) == inspect.signature(plain.forward)
    assert_same_step(plain, patch(patched))
    assert_same_step(plain, unpatch(patched), skips=False, tolerance=0)
    assert type(patched) is type(plain)
    for ours, theirs in zip(patched.modules(), plain.modules(), strict=True):
        assert vars(ours).keys() == vars(theirs).keys()
    assert not patched.lm_head._forward_pre_hooks


def test_a_wrapper_of_forward_has_the_plain_signature():
    expected, found = (functools.wraps(m.forward)(lambda **_: None) for m in pair())
    assert inspect.signature(found) == inspect.signature(expected)


def test_what_transformers_derives_from_the_class():
    plain, patched = pair()
    assert isinstance(patched, type(plain))
    assert (str(type(patched)), repr(patched)) == (str(type(plain)), repr(plain))
    expected, found = (m(**new_batch(), output_hidden_states=True) for m in (plain, patched))
    assert is_unread(found.logits)
    torch.testing.assert_close(found.hidden_states, expected.hidden_states, rtol=0, atol=0)
    patched.set_attn_implementation("eager")
    assert patched.config._attn_implementation == "eager"

    fresh = type(patched)(plain.config)
    fresh.load_state_dict(plain.state_dict())
    assert_same_step(plain, fresh, skips=False, tolerance=0)


def test_a_subclass_made_after_the_patch():
    plain, patched = pair()
    patched.__class__ = kind = type("Sharded", (type(patched),), {})  # as fully_shard does
    assert type(copy.deepcopy(patched)) is kind
    assert_same_step(plain, unpatch(patched), skips=False, tolerance=0)
    assert_same_step(plain, patch(patched))
    assert type(patched) is kind
