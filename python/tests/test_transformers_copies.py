"""A patched model is copied, saved, wrapped and freed as a plain one is."""

import copy
import gc
import importlib
import math
import os
import pickle
import runpy
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import with_pytorch_loaded
from test_transformers import (
    VOCABULARY,
    NotFusedWarning,
    adapted,
    assert_same_step,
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
from torch_support import reloaded

STORED = runpy.run_path(str(Path(__file__).with_name("stored") / "1.1" / "patched.py"))
BFLOAT16 = 0.03


@pytest.fixture
def accelerator():
    accelerate = pytest.importorskip("accelerate")
    reset = accelerate.state.AcceleratorState._reset_state  # all Accelerators share one precision
    reset(True)
    yield accelerate.Accelerator(cpu=True, mixed_precision="bf16")
    reset(True)


COPIES = {
    "deepcopy": copy.deepcopy,
    "torch.save": lambda model: reloaded(model, weights_only=False),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "average": lambda model: torch.optim.swa_utils.AveragedModel(model).module,
}


def assert_independent(original, twin):
    """With a head of zeros every token is as likely, and the original notices nothing."""
    original.zero_grad()
    before = original(**new_batch()).loss
    head = twin.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.zeros_like(head.weight))
    loss = twin(**new_batch()).loss
    loss.backward()
    assert loss.item() == pytest.approx(math.log(len(head.weight)))
    assert head.weight.grad.any()
    assert all(p.grad is None for p in original.parameters())
    assert original(**new_batch()).loss == before


@pytest.mark.parametrize("route", COPIES)
@pytest.mark.parametrize("history", ["new", "stepped", "peft", "keep_logits"])
def test_a_copy_is_patched_and_independent(history, route):
    models = new_model(), patch(new_model(), keep_logits=history == "keep_logits")
    plain, patched = map(adapted, models) if history == "peft" else models
    skips = history != "keep_logits"
    if history != "new":
        assert_same_step(plain, patched, skips=skips)
    twin = COPIES[route](patched)
    assert_same_step(plain, twin, skips=skips)
    assert_same_step(plain, unpatch(COPIES[route](twin)), skips=False, tolerance=0)
    assert_same_step(plain, patched, skips=skips)
    assert_independent(patched, twin)


@pytest.mark.parametrize("route", COPIES)
@pytest.mark.parametrize("family", ["roberta", "modernbert", "t5"])
def test_a_copy_of_a_masked_or_encoder_decoder_model(family, route):
    plain, patched = pair(family)
    twin = COPIES[route](patched)
    assert_same_step(plain, twin)
    assert_same_step(plain, unpatch(twin), skips=False, tolerance=0)
    assert b"libloss" not in pickle.dumps(twin)
    assert_same_step(plain, patched)


@pytest.mark.parametrize("route", COPIES)
@pytest.mark.parametrize("history", ["prepared", "patched later", "peft", "unwrapped"])
def test_a_copy_of_a_prepared_model(history, route, accelerator):
    models = (new_model(), new_model()) if history == "patched later" else pair()
    plain, patched = map(accelerator.prepare, map(adapted, models) if history == "peft" else models)
    if history == "patched later":
        patch(patched)
    if history == "unwrapped":
        for model in plain, patched:
            accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    assert_same_step(plain, patched, tolerance=BFLOAT16)
    twin = COPIES[route](patched)
    assert_same_step(COPIES[route](plain), twin, tolerance=BFLOAT16)
    assert_independent(patched, twin)


@pytest.mark.parametrize("keeps_wrapper", [False, True])
@pytest.mark.parametrize("patches_first", [False, True])
@pytest.mark.filterwarnings("ignore:.*trained in evaluation mode")
def test_unwrapping(patches_first, keeps_wrapper, accelerator):
    plain, model = accelerator.prepare(new_model()), new_model()
    model = (
        accelerator.prepare(patch(model)) if patches_first else patch(accelerator.prepare(model))
    )
    for prepared in plain, model:
        assert accelerator.unwrap_model(prepared, keep_fp32_wrapper=keeps_wrapper) is prepared
    tolerance = BFLOAT16 if keeps_wrapper else 2e-5
    assert_same_step(plain, model, tolerance=tolerance)
    assert_same_step(plain.eval(), model.eval(), skips=False, tolerance=tolerance)
    assert_same_step(plain.train(), unpatch(model.train()), skips=False, tolerance=0)
    assert b"libloss" not in pickle.dumps(model)
    assert_same_step(plain, patch(model), tolerance=tolerance)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_patching_and_unpatching_a_prepared_model(family, accelerator):
    plain, model = (accelerator.prepare(new_model(family)) for _ in range(2))
    forward = patch(model).forward
    assert_same_step(plain, model, tolerance=BFLOAT16)
    assert_same_step(plain, patch(model, keep_logits=True), skips=False, tolerance=BFLOAT16)
    assert_same_step(plain, patch(model), tolerance=BFLOAT16)
    assert model.forward == forward  # wrappers do not pile up
    assert_same_step(plain, unpatch(model), skips=False, tolerance=0)
    accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    assert_same_step(new_model(family), model, skips=False, tolerance=0)


def test_cloudpickle_after_unwrapping(accelerator):
    cloudpickle = pytest.importorskip("cloudpickle")  # it stores a method's function by value
    plain, patched = pair()
    accelerator.unwrap_model(accelerator.prepare(patched), keep_fp32_wrapper=False)
    twin = pickle.loads(cloudpickle.dumps(patched))
    assert_same_step(plain, twin)
    assert_independent(patched, twin)


@pytest.mark.filterwarnings("ignore:.*trained in evaluation mode")
def test_a_shallow_copy_shares_the_layers_and_nothing_else():
    plain, patched = pair()
    assert_same_step(plain, patched)
    twin = copy.copy(patched)
    assert twin.lm_head is patched.lm_head
    twin.training = False
    assert_same_step(plain, twin, skips=False)
    assert_same_step(plain, unpatch(twin).train(), skips=False, tolerance=0)
    assert_same_step(plain, patched)


@pytest.mark.parametrize("with_peft", [False, True])
def test_replicas_run_their_own_weights(with_peft, monkeypatch):
    def broadcast(tensors, devices, detach=False):  # which needs GPUs. Here device 0 gets zeros.
        return [[tensor * device for tensor in tensors] for device in devices]

    module = importlib.import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(module, "_broadcast_coalesced_reshape", broadcast)
    plain, patched = map(adapted, pair()) if with_peft else pair()
    assert_same_step(plain, patched)
    patched.zero_grad()
    replicas = torch.nn.parallel.replicate(patched, [0, 1])
    with ThreadPoolExecutor(2) as pool:
        zeros, same = pool.map(lambda replica: replica(**new_batch()), replicas)
    assert is_unread(zeros.logits)
    assert is_unread(same.logits)
    assert zeros.loss.item() == pytest.approx(math.log(VOCABULARY))
    same.loss.backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (patched, plain)))


def step_as_rank(rank, models, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
    plain, patched = map(copy.deepcopy, models)  # out of the memory that the ranks share
    plain(**new_batch(2)).loss.backward()
    plain(**new_batch(3)).loss.backward()
    for options in {}, {"find_unused_parameters": True}, {"static_graph": True}:
        parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(patched), **options)
        for _ in range(2):  # the second would notice a gradient that never came
            parallel.zero_grad()
            output = parallel(**new_batch(2 + rank))
            output.loss.backward()
        assert is_unread(output.logits)
        for ours, theirs in zip(parallel.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad / 2)
    torch.distributed.destroy_process_group()


def test_two_processes_average_their_gradients(tmp_path):
    arguments = pair(), (tmp_path / "group").as_uri()
    method = with_pytorch_loaded().get_start_method()
    torch.multiprocessing.start_processes(step_as_rank, arguments, nprocs=2, start_method=method)


def test_other_threads_are_unaffected_by_a_call():
    plain, patched = pair()
    tokens, caller, seen = new_batch()["input_ids"], threading.current_thread(), []

    def meanwhile():
        twin = copy.deepcopy(patched)
        assert torch.equal(patched(tokens).logits, plain(tokens).logits)
        assert torch.equal(twin(tokens).logits, plain(tokens).logits)
        seen.append(patched(**new_batch()))

    def interrupt(*_):
        if threading.current_thread() is caller:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(meanwhile).result()

    patched.model.register_forward_hook(interrupt)
    assert_same_step(plain, patched)
    assert is_unread(seen[0].logits)
    torch.testing.assert_close(seen[0].loss, plain(**new_batch()).loss)


def test_the_last_reference_frees_the_model():
    patched = patch(new_model("gemma2"))
    gc.collect()
    gc.disable()
    try:
        patched(**new_batch()).loss.backward()
        references = [weakref.ref(x) for x in (patched, patched.lm_head, patched.lm_head.weight)]
        del patched
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("with_peft", [False, True])
def test_save_pretrained_holds_no_trace(with_peft, tmp_path):
    files = []
    for name, model in zip(["plain", "patched"], pair(), strict=True):
        model = adapted(model) if with_peft else model
        model(**new_batch())
        model.save_pretrained(tmp_path / name)
        files.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert files[0] == files[1]
    if not with_peft:
        for kind in transformers.AutoModelForCausalLM, type(model):
            loaded = kind.from_pretrained(tmp_path / "patched").train()
            assert_same_step(new_model(), loaded, skips=False, tolerance=0)


@pytest.mark.parametrize(("training", "by_dynamo"), [(False, False), (True, False), (True, True)])
@pytest.mark.filterwarnings("ignore:.*trained in evaluation mode")
def test_an_exported_program_runs_its_own_weights(training, by_dynamo):
    plain, patched = (model.train(training) for model in pair(use_cache=False))
    patched(**new_batch())
    program = torch.export.export(patched, (), new_batch(), strict=by_dynamo)
    assert "libloss" not in program.graph_module.code
    exported = copy.deepcopy(program.module())
    assert_same_step(plain, patched, skips=training)
    with torch.no_grad():
        patched.lm_head.weight.zero_()
    expected, found = plain(**new_batch()), exported(**new_batch())
    torch.testing.assert_close(found.loss, expected.loss)
    torch.testing.assert_close(found.logits, expected.logits)


@pytest.mark.parametrize("family", ["roberta", "bart"])
def test_compiling_a_model_with_a_cross_entropy_of_its_own(family):
    plain, patched = pair(family, use_cache=False)
    torch.compiler.reset()
    with pytest.raises(Exception, match="compile without fullgraph=True"):
        torch.compile(patched, fullgraph=True, backend="eager")(**new_batch())
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(patched, backend=backend)
    assert_same_step(plain, compiled)
    assert any("scaled_dot_product_attention" in code for code in graphs)


def test_a_compiled_model_says_why_it_does_not_fuse():
    compiled = torch.compile(
        patch(new_model("cohere", logit_scale=-0.5, use_cache=False)),
        fullgraph=True,
        backend="eager",
    )
    with pytest.warns(NotFusedWarning, match="applies mul"), strict(False):
        compiled(**new_batch())


def test_compiling_in_one_graph():
    plain, patched = pair("gemma2", use_cache=False)
    for model in plain, patched:
        torch.manual_seed(0)
        model.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)  # a head not yet seen
    compiled = torch.compile(patched, fullgraph=True, backend="aot_eager")
    assert_same_step(plain, compiled)
    assert_independent(compiled, copy.deepcopy(compiled))
    assert_same_step(plain, unpatch(compiled), skips=False)


@pytest.mark.parametrize("change", ["resized", "assigned", "resized in a submodule"])
def test_a_new_head_is_traced_before_any_call(change):
    family = {"family": "bert", "is_decoder": True} if "submodule" in change else {}
    plain, patched = pair(use_cache=False, **family)
    for model in plain, patched:
        torch.manual_seed(0)
        if change == "assigned":
            model.lm_head = torch.nn.Linear(16, VOCABULARY)
        else:
            model.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)
        model.eval().training = True  # without dropout
    torch.compiler.reset()
    exported = torch.export.export(patched, (), new_batch(), strict=True).module()
    for traced in exported, torch.compile(patched, fullgraph=True, backend="eager"):
        output = traced(**new_batch())
        assert is_unread(output.logits) == (traced is not exported)
        torch.testing.assert_close(output.loss, plain(**new_batch()).loss)


def test_the_class_can_be_pickled():
    kind = type(patch(new_model()))
    assert pickle.loads(pickle.dumps(kind)) is kind


@pytest.mark.parametrize("case", STORED["CASES"])
def test_a_model_that_release_1_1_saved(case):
    plain, donor = (adapted(new_model()) if case == "peft" else new_model() for _ in range(2))
    loaded = STORED["load"](case, donor)
    assert not any("forward" in vars(module) for module in loaded.modules())
    assert loaded.loss_function is patch(new_model()).loss_function
    assert_same_step(plain, loaded, skips=case != "keep_logits")
    for route in COPIES.values():
        twin = route(loaded)
        assert_same_step(plain, twin, skips=case != "keep_logits")
        assert_independent(loaded, twin)
    assert_same_step(plain, unpatch(loaded), skips=False, tolerance=0)
    assert b"libloss" not in pickle.dumps(loaded)


@pytest.mark.skipif(
    transformers.__version__ != "5.0.0", reason="a whole model needs the transformers that saved it"
)
def test_a_whole_model_takes_the_step_that_it_took_in_release_1_1():
    stored = torch.load(STORED["FOLDER"] / "llama.pt", weights_only=False)
    model, tokens = stored["model"], stored["tokens"]
    with strict():
        output = model(tokens, labels=tokens)
    output.loss.backward()
    assert is_unread(output.logits)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    torch.testing.assert_close(output.loss, stored["loss"])
    torch.testing.assert_close(model.model.norm.weight.grad, stored["gradient"])
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    with strict():
        assert model(tokens, labels=tokens).loss < output.loss
