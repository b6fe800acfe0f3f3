"""Continues a masked or an encoder-decoder model's training on Python's language reference, with
transformers' Trainer. The first kind fills in hidden words, and the second continues a passage.

It downloads the model (270 MB for DistilBERT). With --plain, PyTorch does the same job alone.
"""

import argparse
import itertools
import resource
import sys
import tempfile
import time
from pydoc_data.topics import topics
from typing import Any

import transformers

import libloss.transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--plain", action="store_true", help="without libloss")
parser.add_argument("--autocast", action="store_true", help="multiply in bfloat16")
parser.add_argument("--steps", type=int, default=10)
given = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
words = " ".join(topics.values()).split()[:40_000]
passages = [" ".join(words[i : i + 200]) for i in range(0, len(words), 200)]
tokens = tokenizer(passages, truncation=True, max_length=128).input_ids

if transformers.AutoConfig.from_pretrained(given.model).is_encoder_decoder:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(given.model)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    rows = [{"input_ids": first, "labels": second} for first, second in itertools.pairwise(tokens)]
else:
    model = transformers.AutoModelForMaskedLM.from_pretrained(given.model)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    rows = [{"input_ids": passage} for passage in tokens]


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    fastest = float("inf")

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.fastest = min(self.fastest, time.perf_counter() - self.start)


with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, max_steps=given.steps, use_cpu=True, bf16=given.autocast, save_strategy="no"
    )
    clock = Clock()
    trainer = transformers.Trainer(model, arguments, collator, rows, callbacks=[clock])
    if not given.plain:
        libloss.transformers.patch(trainer)
    loss = trainer.train().training_loss

unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
print(f"loss {loss:.4f}, step {clock.fastest:.3f} s, peak memory {peak / 1e6:.0f} MB")
