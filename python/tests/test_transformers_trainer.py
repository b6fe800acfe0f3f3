"""Training with transformers' trainers, patched and not."""

import pytest
from test_transformers import (
    SEQ2SEQ,
    adapted,
    assert_says_why,
    is_unread,
    new_batch,
    new_model,
    pair,
    patch,
    strict,
    torch,
    transformers,
    unpatch,
)

pytest.importorskip("accelerate")


def new_trainer(model, folder, steps=30, kind=None, given=(), **options):
    """Its steps have two batches each."""
    batch = new_batch(10)
    is_seq2seq = model is not None and model.config.is_encoder_decoder
    if is_seq2seq:
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(batch["labels"])
        options |= {"predict_with_generate": True, "generation_max_length": 4}
    rows = [{"text": "unused"} | {k: v[i] for k, v in batch.items()} for i in range(10)]
    prefix = "Seq2Seq" if is_seq2seq else ""
    arguments = getattr(transformers, f"{prefix}TrainingArguments")(
        folder,
        max_steps=steps,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        optim="sgd",  # Adam would turn the rounding of a gradient near 0 into a whole step
        learning_rate=0.2,
        use_cpu=True,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=max(steps // 3, 2),
        save_steps=15,
        disable_tqdm=True,
        **options,
    )
    kind = kind or getattr(transformers, f"{prefix}Trainer")
    return kind(model, arguments, train_dataset=rows[:8], eval_dataset=rows[6:], **dict(given))


def train(trainer):
    """Returns whether each call was for training, and whether its logits were left unread."""
    calls = []
    trainer.model.register_forward_hook(lambda m, _, out: calls.append((m.training, out.logits)))
    with strict():
        trainer.train()
    return [(is_training, is_unread(logits)) for is_training, logits in calls]


def assert_same_training(plain, patched, folder, between=lambda trainer: None, steps=30, **options):
    def weights(model):
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    def logged(trainer, key):
        return torch.tensor([row[key] for row in trainer.state.log_history if key in row])

    start = weights(plain)
    expected = new_trainer(plain, folder / "plain", steps, **options)
    train(expected)
    found = new_trainer(patched, folder / "patched", steps, **options)
    between(found)
    found.state.log_history.clear()
    transformers.set_seed(found.args.seed)  # as it was before `between`
    calls = train(found)
    assert calls.count((True, True)) == 2 * steps
    assert calls.count((False, False)) == len(calls) - 2 * steps > 0

    tolerance = 2**-8 if options.get("bf16") else 1e-5
    for key, count in ("loss", steps), ("eval_loss", 3):
        assert len(logged(found, key)) == count
        torch.testing.assert_close(
            logged(found, key), logged(expected, key), rtol=tolerance, atol=0
        )
    moved = (weights(plain) - start).norm()
    assert (weights(patched) - weights(plain)).norm() < 8 * tolerance * moved
    ours, theirs = (t.predict(t.eval_dataset).predictions for t in (found, expected))
    assert torch.tensor(ours - theirs).float().norm() <= 8 * tolerance * (theirs**2).sum() ** 0.5


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_thirty_steps_of_the_trainer(family, bf16, tmp_path):
    # From larger weights, thirty steps amplify one rounding of bfloat16 beyond the tolerance.
    scale = {"initializer_range": 0.1} if bf16 else {}
    assert_same_training(*pair(family, use_cache=False, **scale), tmp_path, bf16=bf16)


@pytest.mark.parametrize("family", ["roberta", "modernbert", *SEQ2SEQ])
def test_masked_and_encoder_decoder_models_with_checkpointing(family, tmp_path):
    assert_same_training(*pair(family), tmp_path, steps=6, gradient_checkpointing=True)


@pytest.mark.parametrize("bf16", [False, True])
def test_thirty_steps_with_peft(bf16, tmp_path):
    assert_same_training(*map(adapted, pair(use_cache=False)), tmp_path, bf16=bf16)


@pytest.mark.parametrize("order", ["patch first", "evaluate first"])
@pytest.mark.parametrize("family", ["llama", "roberta"])
def test_training_after_an_evaluation_in_bfloat16(family, order, tmp_path):
    def between(trainer):
        if order == "patch first":
            patch(trainer).evaluate()
        else:
            trainer.evaluate()
            patch(trainer.model)

    models = (new_model(family, use_cache=False) for _ in range(2))
    assert_same_training(*models, tmp_path, between, steps=6, bf16=True)


@pytest.mark.parametrize(
    ("family", "with_peft", "options"),
    [
        *((family, False, {}) for family in ("gemma2", "t5", "bart")),
        ("roberta", False, {"bf16": True}),
        ("llama", True, {}),
        ("llama", False, {"torch_compile_backend": "eager"}),
    ],
)
def test_label_smoothing(family, with_peft, options, tmp_path):
    models = (new_model(family, use_cache=False) for _ in range(2))
    models = map(adapted, models) if with_peft else models
    assert_same_training(*models, tmp_path, patch, 6, label_smoothing_factor=0.2, **options)


def squared(output, *_, **__):
    return output.logits.square().mean()


class Squaring(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        output = model(**inputs)
        return (squared(output), output) if return_outputs else squared(output)


class Keeping(Squaring):
    def compute_loss(self, model, inputs, *arguments, **options):
        inputs = {"input_ids": inputs["input_ids"]}
        return super().compute_loss(model, inputs, *arguments, **options)


def test_label_smoothing_asks_for_the_trainer_to_be_patched(tmp_path):
    trainer = new_trainer(patch(new_model()), tmp_path, 1, label_smoothing_factor=0.2)
    assert_says_why(trainer.train, r"patch\(trainer\)")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"given": {"compute_loss_func": squared}}, "compute_loss_func takes the logits"),
        ({"kind": Squaring, "label_smoothing_factor": 0.2}, "own loss goes unused"),
        ({"kind": Keeping, "label_smoothing_factor": 0.2}, "the trainer's own compute_loss"),
        ({"kind": Keeping}, "compute_loss keeps the labels from the model"),  # not told to patch
    ],
)
def test_a_loss_of_the_users_is_reported(options, reason, tmp_path):
    assert_says_why(patch(new_trainer(new_model(), tmp_path, 1, **options)).train, reason)


def test_each_model_from_model_init_is_patched(tmp_path):
    trainer = patch(new_trainer(None, tmp_path, 1, given={"model_init": lambda: new_model()}))
    first = trainer.model
    trainer.train()
    assert trainer.model is not first
    assert is_unread(trainer.model.train()(**new_batch()).logits)


def test_patching_a_trainer_twice_and_unpatching(tmp_path):
    trainer = new_trainer(new_model(), tmp_path, 1, label_smoothing_factor=0.2)
    before = dict(vars(trainer))
    assert unpatch(patch(patch(trainer))) is trainer
    assert vars(trainer) == before
    assert type(trainer.model) is transformers.LlamaForCausalLM
    assert set(train(patch(trainer, keep_logits=True))) <= {(True, False), (False, False)}
