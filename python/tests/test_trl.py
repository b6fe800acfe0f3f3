"""Patched trainers of TRL against unpatched ones, on tiny models."""

import functools
import re
import tempfile
from pathlib import Path

import pytest

pytest.importorskip("trl")

import datasets
import peft
import tokenizers
import torch
import transformers
import trl
from test_transformers import SMALL, assert_says_why
from torch_support import assert_near

import libloss.torch as lt
from libloss.torch import _linear
from libloss.transformers import NotFusedWarning, _trl, patch, unpatch

WORDS = ["<pad>", "<end>", *(f"w{i}" for i in range(62))]
SIZES = SMALL | {"vocab_size": len(WORDS), "head_dim": 8, "eos_token_id": 1, "bos_token_id": None}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "gemma2": {"final_logit_softcapping": 2.0},
    "cohere": {"logit_scale": 0.4},
    "granite": {"logits_scaling": 3.0},
    "phi": {},  # whose head has a bias
    "mixtral": {"num_local_experts": 3, "output_router_logits": True},
}
SETTINGS = {
    "GRPO": {"num_generations": 2, "max_completion_length": 4},
    "RLOO": {"num_generations": 2, "max_completion_length": 4},
    "Distillation": {"max_completion_length": 4},
}
MAIN = ["SFT", "DPO", "GRPO", "Distillation"]


@pytest.fixture(autouse=True)
def _in_a_folder_without_fallbacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lt.strict():
        yield


@pytest.fixture
def products(monkeypatch):
    """The number of rows that each of libloss's heads was given."""
    rows, run_head = [], _linear.run_head

    def counted(loss, options, head, *rest, **more):
        rows.append(len(head[0]))
        return run_head(loss, options, head, *rest, **more)

    monkeypatch.setattr(_linear, "run_head", counted)
    return rows


def new_model(family="llama", seed=0, **more):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | more)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if model.lm_head.bias is not None:
        torch.nn.init.normal_(model.lm_head.bias)
    return model


def new_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>"
    )


def new_data(kind):
    random = torch.Generator().manual_seed(0)

    def texts():
        rows = torch.randint(2, 20, (16, 7), generator=random).tolist()
        return ["".join(f" {WORDS[i]}" for i in row[: 2 + row[-1] % 5]) for row in rows]

    answers = {"SFT": ["completion"], "KTO": ["completion"], "DPO": ["chosen", "rejected"]}
    columns = {name: texts() for name in ("prompt", *answers.get(kind, ()))}
    labels = {"label": [True, False] * 8} if kind == "KTO" else {}
    return datasets.Dataset.from_dict(columns | labels)


def reward(completion_ids, **_):
    return [sum(tokens) / 100 for tokens in completion_ids]


def new_trainer(
    kind, family="llama", lora=None, teacher=None, dtype=None, made_by=None, **settings
):
    """In float32, and with SGD, since Adam would magnify the roundings of gradients near 0."""
    model = new_model(family).to(dtype)
    model.save_pretrained("start")  # from where TRL loads a reference model
    model.config.name_or_path = "start"
    parts = {"train_dataset": new_data(kind), "eval_dataset": new_data(kind).select(range(4))}
    if kind in ("GRPO", "RLOO"):
        parts["reward_funcs"] = reward
    if kind == "Distillation":
        parts["teacher_model"] = teacher or new_model(seed=1, hidden_size=24).to(dtype)
    if lora is not None:
        parts["peft_config"] = peft.LoraConfig(task_type="CAUSAL_LM", **lora)
    defaults = {
        **{"use_cpu": True, "bf16": False, "optim": "sgd", "learning_rate": 0.05, "max_steps": 3},
        **{"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "logging_steps": 1},
        **{"report_to": "none", "save_strategy": "no", "disable_tqdm": True},
    }
    args = getattr(trl, f"{kind}Config")("out", **defaults | SETTINGS.get(kind, {}) | settings)
    made_by = made_by or getattr(trl, f"{kind}Trainer")
    return made_by(model, args=args, processing_class=new_tokenizer(), **parts)


def trained(trainer, **options):
    """Its logs, with an evaluation before and after, and how far its weights moved."""
    start = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()
    torch.manual_seed(0)
    before = trainer.evaluate()
    trainer.train(**options)
    trainer.evaluate()
    logs = [
        {name: value for name, value in log.items() if not re.search("time|second", name)}
        for log in (before, *trainer.state.log_history)
    ]
    return logs, torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach() - start


def assert_same_training(found, expected, error=2e-4):
    for log, reference in zip(found[0], expected[0], strict=True):
        assert log == pytest.approx(reference, rel=error, abs=error / 10, nan_ok=True)
    assert expected[1].norm() > 1e-4
    assert (found[1] - expected[1]).norm() < error * expected[1].norm()


def compare(products, *arguments, **settings):
    expected = trained(new_trainer(*arguments, **settings))
    assert not products
    assert_same_training(trained(patch(new_trainer(*arguments, **settings))), expected)
    assert products


@pytest.mark.parametrize("lora", [None, {}], ids=["whole", "lora"])
@pytest.mark.parametrize("kind", MAIN)
def test_thirty_steps_give_the_same_logs_and_weights(kind, lora, products):
    compare(products, kind, lora=lora, max_steps=30)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SFT", {"gradient_accumulation_steps": 2, "activation_checkpointing": False}),
        ("SFT", {"packing": True, "max_length": 12, "completion_only_loss": False}),
        ("SFT", {"loss_type": "dft", "family": "cohere"}),
        ("SFT", {"family": "mixtral"}),
        ("SFT", {"family": "phi", "lora": {"modules_to_save": ["lm_head"]}}),
        ("DPO", {"family": "gemma2", "use_weighting": True}),
        ("DPO", {"family": "phi", "loss_type": ["ipo", "sft"], "ld_alpha": 0.5}),
        ("GRPO", {"family": "granite", "temperature": 0.7, "beta": 0.1, "num_iterations": 2}),
        ("GRPO", {"entropy_coef": 0.1, "top_entropy_quantile": 0.5}),
        ("Distillation", {"family": "cohere", "beta": 0.5, "temperature": 0.7}),
        ("Distillation", {"family": "phi", "beta": 0.0, "gradient_accumulation_steps": 2}),
        ("KTO", {}),
        ("RLOO", {}),
    ],
    ids=str,
)
def test_other_settings(kind, settings, products):
    compare(products, kind, **settings)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_label_smoothing_keeps_its_logits_and_says_so(products):
    with lt.strict(False), pytest.warns(NotFusedWarning, match="loss from all the logits"):
        compare(products, "SFT", label_smoothing_factor=0.1)


@pytest.mark.parametrize(
    ("kind", "lora"),
    [("SFT", None), ("SFT", {"modules_to_save": ["lm_head"]}), ("Distillation", {})],
)
def test_a_subclass_that_goes_past_the_head_is_reported(kind, lora):
    class Own(getattr(trl, f"{kind}Trainer")):
        def compute_loss(self, model, *_, **__):
            tokens = batch()["input_ids"]
            return model(input_ids=tokens, labels=tokens).loss

    trainer = patch(new_trainer(kind, "phi", lora, made_by=Own, max_steps=1))
    trainer.evaluate()
    assert_says_why(trainer.train, "loss from all the logits")
    patch(trainer, keep_logits=True).train()
    unpatch(patch(trainer)).train()


def test_a_subclass_that_returns_the_models_loss_is_fused_with_the_model(products):
    class Own(trl.SFTTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    expected = new_trainer("SFT", made_by=Own, max_steps=1).train().training_loss
    trainer = patch(new_trainer("SFT", made_by=Own, max_steps=1))
    patch(trainer.model)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)
    assert products


@pytest.mark.parametrize("bf16", [False, True])
def test_the_model_of_a_patched_trainer_can_be_patched_for_other_training(bf16, products):
    trainer, tokens = patch(new_trainer("SFT", bf16=bf16, max_steps=1)), batch()["input_ids"]
    trainer.train()
    model = patch(trainer.model)
    products.clear()
    trainer.train()
    assert products
    assert_says_why(unpatch(trainer).train, r"TRL computes the head.*patch\(trainer\)")
    patch(trainer)
    model.load_state_dict(new_model().state_dict())
    products.clear()
    found = model(tokens, labels=tokens).loss
    found.backward()
    assert len(products) == 1
    assert_near(found, new_model()(tokens, labels=tokens).loss, 0.01 if bf16 else 1e-5)


def sharing_the_model_of(first, **settings):
    return new_trainer("SFT", made_by=lambda _, **p: trl.SFTTrainer(first.model, **p), **settings)


def test_trainers_that_share_a_model_keep_their_own_patches(products):
    first = new_trainer("SFT", max_steps=1)
    earlier = sharing_the_model_of(first)
    patch(first)
    earlier.train()
    sharing_the_model_of(first).train()
    assert not products
    unpatch(patch(earlier))
    first.train()
    assert products


def test_a_forward_that_is_replaced_after_the_patch_is_run_and_reported(products):
    trainer = patch(new_trainer("SFT", max_steps=1))
    forward = trainer.model.forward
    trainer.model.forward = functools.wraps(forward)(lambda **inputs: forward(**inputs))
    assert_says_why(trainer.train, "has a forward from test_trl")
    assert not products


def test_a_second_trainer_of_the_same_model_is_not_patched(products):
    first = patch(new_trainer("SFT", bf16=True, max_steps=1))
    first.train()
    products.clear()
    sharing_the_model_of(first, bf16=True, max_steps=1).train()
    assert not products
    patch(sharing_the_model_of(first, bf16=True, max_steps=1)).train()
    assert products


def test_precomputed_reference_scores():
    """The reference is gone, and in float32 they can stay TRL's."""

    def run(prepare):
        trainer = new_trainer("DPO", precompute_ref_log_probs=True)
        trainer.model.load_state_dict(new_model(seed=1).state_dict())
        return trained(prepare(trainer))

    assert_same_training(run(patch), run(lambda trainer: trainer))


def precomputing(kind="DPO", **settings):
    """Its four rows are one batch, so the policy's and the reference's have the same padding."""

    def made_by(model, train_dataset, eval_dataset, **parts):
        eval_dataset.save_to_disk(folder := tempfile.mkdtemp(dir="."))  # so that it has a cache
        data = datasets.load_from_disk(folder)
        kind_of_trainer = getattr(trl, f"{kind}Trainer")
        return kind_of_trainer(model, train_dataset=data, eval_dataset={"a": data}, **parts)

    defaults = {"precompute_ref_log_probs": True, "bf16": True, "max_steps": 1}
    return new_trainer(kind, made_by=made_by, **defaults | settings)


def assert_no_rewards(log):
    rewards = [value for name, value in log.items() if re.search("rewards/[cr]", name)]
    assert rewards == [0, 0]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("DPO", {}),
        ("KTO", {}),
        ("DPO", {"bf16": False}),
        ("DPO", {"bf16": False, "dtype": torch.bfloat16}),
    ],
    ids=str,
)
def test_a_policy_that_equals_its_precomputed_reference_has_no_rewards(kind, settings):
    trainer = precomputing(kind, **settings)
    columns = [name for name in trainer.train_dataset.column_names if name.startswith("ref_")]
    held_out = trainer.train_dataset.remove_columns(columns)
    for prepare in unpatch, patch, patch, unpatch:  # each would find the last one's cache
        assert_no_rewards(prepare(trainer).evaluate())
        assert_no_rewards(trainer.evaluate(held_out))
    trainer.train_dataset = trainer.train_dataset.select([1, 0, 3, 2])
    patch(trainer).train()
    assert_no_rewards(trainer.state.log_history[0])


def test_a_precomputed_reference_is_found_beneath_a_trained_adapter():
    expected, trainer = patch(precomputing(lora={})), precomputing(lora={})
    trainer.train()
    assert patch(trainer).train_dataset[:] == expected.train_dataset[:]


def test_precomputed_scores_that_cannot_be_computed_again_are_refused(products):
    trainer = precomputing()
    data = trainer.train_dataset
    name = "ref_chosen_logps"
    trainer.train_dataset = data.remove_columns(name).add_column(name, [-1.0] * 4)
    with pytest.raises(TypeError, match="train_dataset are not the ones that it computed"):
        patch(trainer)
    trainer.train_dataset = data
    trainer.train()
    with pytest.raises(TypeError, match="reference model is gone"):
        patch(trainer)
    trainer.evaluate()
    assert trainer.train_dataset is data
    assert not products


def test_several_teachers_with_scales_and_biases_of_their_own(products):
    def run(prepare):
        teachers = {"a": new_model("granite", 1), "b": new_model("phi", 2)}
        data = new_data("Distillation").add_column("teacher_id", ["a", "b"] * 8)
        trainer = new_trainer("Distillation", "cohere", teacher=teachers)
        trainer.train_dataset, trainer.eval_dataset = data, data.select(range(4))
        return trained(prepare(trainer))

    assert_same_training(run(patch), run(lambda trainer: trainer))
    assert products


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=["autocast", "bfloat16"])
@pytest.mark.parametrize("kind", MAIN)
def test_a_step_in_bfloat16(kind, dtype, products):
    """One step, since samples diverge after it. The evaluation has Accelerate wrap the model."""

    def gradient(prepare):
        trainer = new_trainer(kind, dtype=dtype, bf16=True, max_steps=1, learning_rate=1.0)
        trainer.evaluate()
        logs, moved = trained(prepare(trainer))
        return logs[1], moved.float()

    (expected_log, expected), (log, found) = gradient(lambda trainer: trainer), gradient(patch)
    assert products
    assert log == pytest.approx(expected_log, rel=0.02, abs=0.005)
    assert (found - expected).norm() < 0.05 * expected.norm()


def batch():
    tokens = torch.randint(2, len(WORDS), (3, 8), generator=torch.Generator().manual_seed(0))
    labels = tokens.masked_fill(torch.arange(8) < torch.tensor([[3], [6], [8]]), -100)
    return {"input_ids": tokens, "labels": labels, "fused_lm_head": True}


def in_a_step(trainer, **call):
    with patch(trainer)._libloss_steps.running():
        return trainer.model(**call)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_field_of_the_fused_output(family, products):
    trainer = new_trainer("DPO", family, use_weighting=True)
    calls = batch(), batch() | {"shift_labels": batch()["labels"], "num_items_in_batch": 5}
    expected = [trainer.model(**call) for call in calls]
    for call, reference in zip(calls, expected, strict=True):
        found = in_a_step(trainer, **call)
        assert type(found) is type(reference)
        torch.testing.assert_close(dict(found), dict(reference))
    assert products


def test_a_head_in_float32_is_not_rounded_by_autocast():
    settings = {"dtype": torch.bfloat16, "cast_lm_head_to_fp32": True, "bf16": True}
    trainer = new_trainer("GRPO", "phi", **settings)
    with trainer.accelerator.autocast():
        expected = trainer.model(**batch()).log_probs
        assert_near(in_a_step(trainer, **batch()).log_probs, expected, 1e-5)


def test_only_labelled_tokens_are_multiplied(products):
    trainer = new_trainer("SFT")
    in_a_step(trainer, **batch())
    assert products == [7]
    unlabelled = in_a_step(trainer, **batch() | {"labels": torch.full((3, 8), -100)})
    unlabelled.loss.backward()
    assert unlabelled.loss == 0
    assert not trainer.model.lm_head.weight.grad.any()


@pytest.mark.parametrize("counted", [0, 3])
def test_distillation_takes_one_pass_over_the_tokens_that_count(counted, products):
    trainer = new_trainer("Distillation")
    tokens = batch()["input_ids"]
    inputs = {"prompt_ids": tokens, "prompt_mask": tokens > 0, "completion_ids": tokens}
    inputs["completion_mask"] = (torch.arange(8) < counted).expand(3, 8)

    def loss_and_gradient():
        loss = trainer.compute_loss(trainer.model, inputs)
        return loss, torch.autograd.grad(loss, trainer.model.lm_head.weight)

    expected = loss_and_gradient()
    patch(trainer)
    torch.testing.assert_close(loss_and_gradient(), expected)
    assert products == [3 * counted]


def test_a_call_that_libloss_lacks_goes_to_trl():
    trainer = new_trainer("GRPO")
    call = batch() | {"score_ids": batch()["input_ids"][..., None]}
    expected = trainer.model(**call)

    def run():
        assert torch.equal(in_a_step(trainer, **call).score_log_probs, expected.score_log_probs)

    assert_says_why(run, "score_ids")


@pytest.mark.parametrize("kind", ["DPO", "Distillation"])
def test_other_trainers_are_untouched_and_unpatch_undoes_it(kind, products):
    other, trainer = new_trainer(kind), patch(patch(new_trainer(kind, bf16=True)))
    trainer.evaluate()
    assert products
    products.clear()
    unpatch(trainer).evaluate()
    new_trainer(kind).evaluate()
    other.evaluate()
    assert not products
    patch(trainer).evaluate()
    assert products


def test_the_model_holds_no_trace_between_steps():
    trainer = new_trainer("SFT", max_steps=1)
    forward = trainer.model.forward
    patch(trainer).train()
    assert trainer.model.forward is forward
    assert not trainer.model.lm_head._forward_pre_hooks


def test_a_checkpoint_resumes_with_or_without_the_patch():
    settings = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    expected = trained(patch(new_trainer("SFT", **settings)))[1]
    assert not any(b"libloss" in file.read_bytes() for file in Path("out").glob("*/*"))
    for trainer in new_trainer("SFT", **settings), patch(new_trainer("SFT", **settings)):
        found = trained(trainer, resume_from_checkpoint="out/checkpoint-2")[1]
        assert (found - expected).norm() < 1e-4 * expected.norm()


def test_refusals_name_the_cause_and_change_nothing(monkeypatch, products):
    def assert_refused(trainer, cause):
        with pytest.raises(TypeError, match=f"cannot patch {type(trainer).__name__}: .*{cause}"):
            patch(trainer)

    trainer = new_trainer("DPO")
    trainer.ref_model.forward = lambda **_: None
    assert_refused(trainer, "reference model has a forward from test_trl")
    trainer.model(**batch())
    assert not products
    trainer.model.to("meta")
    assert_refused(trainer, "model has its head on the device meta")

    class Own(trl.DistillationTrainer):
        def _compute_loss(self, *arguments):
            return super()._compute_loss(*arguments)

    assert_refused(new_trainer("Distillation", made_by=Own), "_compute_loss is not TRL's")
    assert_refused(new_trainer("Distillation", teacher=new_model("gemma2")), "teacher caps")
    assert_refused(object.__new__(trl.RewardTrainer), "loss is not that of SFTTrainer")
    monkeypatch.setattr(trl, "__version__", "1.210.0")
    assert_refused(new_trainer("SFT"), "this is 1.210.0")


def test_the_extra_declares_the_release_that_is_accepted():
    major, minor = _trl._RELEASE.split(".")
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert f'"trl>={major}.{minor},<{major}.{int(minor) + 1}"' in project
