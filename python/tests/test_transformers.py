"""A patched model against an unpatched copy of it."""

import copy
import functools
import inspect
from types import MethodType

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from libloss.torch import strict  # noqa: E402
from libloss.transformers import patch, unpatch  # noqa: E402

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


def new_model(family="llama", **more):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL | FAMILIES.get(family, {}) | more)
    return transformers.AutoModelForCausalLM.from_config(config).train()


def new_batch(rows=3):
    tokens = torch.randint(3, VOCABULARY, (rows, 12), generator=torch.Generator().manual_seed(1))
    labels = tokens.clone()
    for row in range(rows):
        labels[row, : row + 1] = -100
    return {"input_ids": tokens, "labels": labels}


def assert_same_step(plain, patched, *, skips=True, tolerance=2e-5, autocast=False, **more):
    outputs = []
    for model in (plain, patched):
        model.zero_grad()
        with torch.autocast("cpu", enabled=autocast), strict():
            outputs.append(model(**new_batch(), **more))
        outputs[-1].loss.backward()
    expected, found = outputs
    torch.testing.assert_close(found.loss, expected.loss, rtol=tolerance / 4, atol=0)
    torch.testing.assert_close(found.logits, None if skips else expected.logits, rtol=0, atol=0)
    largest = max(p.grad.abs().max().item() for p in plain.parameters() if p.grad is not None)
    for ours, theirs in zip(patched.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=0, atol=tolerance * largest)


def pair(family="llama", **more):
    return new_model(family, **more), patch(new_model(family, **more))


def adapted(model, target="q_proj"):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    options = {"target_modules": [target], "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_training_skips_the_logits_and_changes_nothing_else(family):
    assert_same_step(*pair(family))


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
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


def test_logits_in_evaluation_without_labels_and_on_request():
    plain, patched = pair("gemma2")
    tokens = new_batch()["input_ids"]
    assert torch.equal(patched(tokens).logits, plain(tokens).logits)
    assert_same_step(plain.eval(), patched.eval(), skips=False)
    assert torch.equal(*(m.generate(tokens, max_new_tokens=2) for m in (plain, patched)))
    assert_same_step(plain.train(), patch(patched.train(), keep_logits=True), skips=False)


def test_a_tuple_keeps_its_places():
    expected, found = (m(**new_batch(), return_dict=False) for m in pair())
    assert len(found) == len(expected)
    assert found[1] is None
    torch.testing.assert_close(found[0], expected[0])


def test_a_model_that_reads_its_logits_gets_them():
    options = {"z_loss_coefficient": 0.1, "attn_layer_indices": [0], "mamba_n_heads": 2}
    plain, patched = pair("bamba", **options)
    assert_same_step(plain, patched, skips=False, use_cache=False)


def test_a_scale_that_is_no_temperature():
    assert_same_step(*pair("cohere", logit_scale=-0.5), skips=False)


class Squashed(torch.nn.Linear):
    def forward(self, input):
        return super().forward(input).sin()


def test_an_unknown_head_keeps_its_logits():
    models = pair()
    for model in models:
        model.lm_head.__class__ = Squashed
    assert_same_step(*models, skips=False)


def test_a_hook_on_the_head_sees_logits():
    models = pair()
    assert_same_step(*models)
    for model in models:
        model.lm_head.register_forward_hook(lambda _, __, logits: logits.clamp_(max=0.5))
    assert_same_step(*models, skips=False)


def test_a_hook_before_the_head_sees_its_input():
    models = pair()
    for model in models:
        model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0].clamp(max=0.5))
    assert_same_step(*models, skips=False)


def test_a_forward_on_the_object_keeps_its_logits():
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
    assert_same_step(plain, patch(copy.deepcopy(plain)), skips=False)


def test_refusals_name_the_model():
    model = new_model()
    with pytest.raises(TypeError, match="LlamaModel: its forward does not call"):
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
    assert_same_step(adapted(new_model(), target), patched, skips=target != "lm_head")


def train(model, folder, bf16, between=lambda trainer: None):
    """30 steps of two batches each. Returns the Trainer, and whether each call had logits."""
    pytest.importorskip("accelerate")
    batch = new_batch(10)
    rows = [{"text": "unused"} | {k: v[i] for k, v in batch.items()} for i in range(10)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=30,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        optim="sgd",  # Adam would turn the rounding of a gradient near 0 into a whole step
        learning_rate=0.2,
        use_cpu=True,
        bf16=bf16,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=15,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows[:8], eval_dataset=rows[6:])
    between(trainer)
    calls = []
    model.register_forward_hook(lambda m, _, out: calls.append((m.training, "logits" in out)))
    with strict():
        trainer.train()
    return trainer, calls


def assert_same_training(plain, patched, folder, bf16, between=lambda trainer: None):
    def weights(model):
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    def logged(trainer, key):
        return torch.tensor([row[key] for row in trainer.state.log_history if key in row])

    start = weights(plain)
    expected, _ = train(plain, folder / "plain", bf16)
    found, calls = train(patched, folder / "patched", bf16, between)
    assert calls.count((True, False)) == 60  # only the fused head leaves the logits out
    assert calls.count((False, True)) == len(calls) - 60 > 0

    tolerance = 2**-8 if bf16 else 1e-5
    for key, count in ("loss", 30), ("eval_loss", 3):
        assert len(logged(found, key)) == count
        torch.testing.assert_close(
            logged(found, key), logged(expected, key), rtol=tolerance, atol=0
        )
    assert (weights(patched) - weights(plain)).norm() < 8 * tolerance * (
        weights(plain) - start
    ).norm()
    ours, theirs = (torch.tensor(t.predict(t.eval_dataset).predictions) for t in (found, expected))
    assert (ours - theirs).norm() < 8 * tolerance * theirs.norm()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_thirty_steps_of_the_trainer(family, bf16, tmp_path):
    assert_same_training(*pair(family, use_cache=False), tmp_path, bf16)


@pytest.mark.parametrize("bf16", [False, True])
def test_thirty_steps_with_peft(bf16, tmp_path):
    assert_same_training(*map(adapted, pair(use_cache=False)), tmp_path, bf16)


def test_thirty_steps_patched_after_an_evaluation_in_bfloat16(tmp_path):
    def between(trainer):
        trainer.evaluate()
        patch(trainer.model)

    plain, later = new_model(use_cache=False), new_model(use_cache=False)
    assert_same_training(plain, later, tmp_path, True, between)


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
    assert found.logits is None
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
