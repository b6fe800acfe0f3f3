"""Every masked and encoder-decoder family of the installed transformers, shrunk to a tiny size,
against an unpatched copy of it. Without LIBLOSS_ALL_FAMILIES=1, only a few of each kind are run."""

import contextlib
import copy
import inspect
import os

import pytest
from test_transformers import (
    NotFusedWarning,
    assert_same_gradients,
    is_unread,
    patch,
    strict,
    torch,
    transformers,
)

auto = transformers.models.auto.modeling_auto
CLASSES = 301
WIDTH = 16

# Families spell their sizes differently. Each gets those of these that its configuration has.
SIZES = {
    CLASSES: "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size",
    WIDTH: """hidden_size d_model dim emb_dim embedding_size intermediate_size d_ff d_inner
        hidden_dim encoder_ffn_dim decoder_ffn_dim feed_forward_size input_embedding_size
        output_embedding_size true_hidden_size intra_bottleneck_size d_latents entity_emb_size
        cross_attention_hidden_size pronunciation_embed_dim shape_embed_dim conv_channels
        speech_encoder_intermediate_size encoder_hidden_size""",
    8: """d_kv d_head head_dim attention_head_size num_latents entity_vocab_size num_mel_bins
        input_feat_per_channel pronunciation_vocab_size shape_vocab_size""",
    2: """num_attention_heads num_key_value_heads num_heads n_heads n_head num_experts
        encoder_attention_heads decoder_attention_heads num_encoder_attention_heads
        num_decoder_attention_heads encoder_num_attention_heads decoder_num_attention_heads
        encoder_num_key_value_heads decoder_num_key_value_heads num_self_attention_heads
        num_cross_attention_heads speech_encoder_attention_heads num_hidden_layers num_layers
        n_layers encoder_layers decoder_layers num_encoder_layers num_decoder_layers
        encoder_num_hidden_layers decoder_num_hidden_layers speech_encoder_layers
        num_self_attends_per_block eos_token_id""",
    1: "pad_token_id bos_token_id decoder_start_token_id num_blocks",
}
TINY = {name: size for size, names in SIZES.items() for name in names.split()}
# Reformer seeds its dropout from the system.
REFORMER_DROPOUT = {"hidden_dropout_prob": 0.0, "local_attention_probs_dropout_prob": 0.0}
SPECIAL = {
    "fun_asr_nano": {"adaptor_config": {"hidden_size": WIDTH, "intermediate_size": WIDTH // 4}},
    "mobilebert": {"embedding_size": 8},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "neomme": {"head_dim": 16},
    "perceiver": {"max_position_embeddings": 16},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"]} | REFORMER_DROPOUT,
    "seamless_m4t": {"feature_projection_input_dim": 8},
    "seamless_m4t_v2": {"feature_projection_input_dim": 8},
    "whisper": {"max_source_positions": 4},
    "xmod": {"default_language": "en_XX"},
}
NOT_FUSED = {
    "fsmt": "the head is a .*Embedding",
    "granite_speech": "applies __getitem__",
    "granite_speech_plus": "applies __getitem__",
    "mobilebert": "does not call its output embeddings",
    "prophetnet": "applies __getitem__",
    "qwen2_audio": "applies __getitem__",
}
# Any other family is skipped if it does not run unpatched: a few want inputs or configurations of
# their own kind, such as the codes of an audio tokeniser, and each release changes some.
REQUIRED = "albert bart bert deberta-v2 distilbert electra marian roberta t5 whisper xlm-roberta"


def shrunk(config, **special):
    stored = config.to_dict()
    options = {k: v for k, v in TINY.items() if k in stored and not isinstance(stored[k], list)}
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None:
            options[name] = shrunk(part)
    return type(config)(**options | special)


def tiny_model(family, name):
    torch.manual_seed(0)
    config = shrunk(transformers.AutoConfig.for_model(family), **SPECIAL.get(family, {}))
    with torch.device("meta"):
        size = getattr(transformers, name)(config).num_parameters()
    if size > 2e7:
        raise MemoryError(f"it still has {size} parameters")
    model = getattr(transformers, name)(config).train()
    with torch.no_grad():  # biases start at 0, where leaving one out would pass
        for key, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if key.endswith("bias") and tensor.is_floating_point():
                tensor.normal_(std=0.3)
    return model


def batch_for(model):
    transformers.set_seed(1)
    tokens, labels = torch.randint(3, CLASSES, (2, 2, 16))
    labels[0, 9:], labels[1, 12:] = -100, -100
    takes = inspect.signature(model.forward).parameters
    batch = {"labels": labels}
    if "decoder_input_ids" in takes:
        batch["decoder_input_ids"] = tokens
    if model.main_input_name == "input_features":
        return batch | {"input_features": torch.randn(2, 8, 8)}
    if model.main_input_name in ("input_values", "inputs") and "input_values" in takes:
        return batch | {"input_values": torch.randn(2, 4000)}
    return batch | {"input_ids": tokens}


def step(model):
    batch = batch_for(model)  # which also seeds the dropout
    output = model(**batch)
    output.loss.backward()
    return output


FAMILIES = sorted(
    {
        *auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.items(),
        *auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.items(),
        *auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES.items(),
    }
)
if os.environ.get("LIBLOSS_ALL_FAMILIES") != "1":
    USUAL = *REQUIRED.split(), "fsmt", "mobilebert", "perceiver", "prophetnet"
    FAMILIES = [(family, name) for family, name in FAMILIES if family in USUAL]


@pytest.mark.parametrize(("family", "name"), FAMILIES)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_loss_the_gradients_and_the_logits(family, name):
    try:
        plain = tiny_model(family, name)
        patched = copy.deepcopy(plain)
        expected = step(plain)
    except Exception as error:
        if family in REQUIRED.split():
            raise
        pytest.skip(f"it does not run at a tiny size: {error!r}")
    if family == "perceiver":
        with pytest.raises(TypeError, match="finds no language-model head"):
            patch(patched)
        return

    reason = NOT_FUSED.get(family)
    says_why = pytest.warns(NotFusedWarning, match=reason) if reason else contextlib.nullcontext()
    with strict(not reason), says_why:
        found = step(patch(patched))
    assert is_unread(found.logits) == (not reason)
    torch.testing.assert_close(found.loss, expected.loss, rtol=5e-6, atol=0)
    assert_same_gradients(plain, patched)
    assert torch.equal(found.logits, expected.logits)
