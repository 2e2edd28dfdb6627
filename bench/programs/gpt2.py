"""GPT-2 in PyTorch, with its weights on the heap. Answers each line of input with one of JSON.

batch, decode       runs that task, and times it
activations TASK    runs it, and gives the most bytes that its tensors took at once
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
BATCH = 8
BATCH_TOKENS = 256
DECODED_TOKENS = 16


def load() -> Any:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    # The loader may leave a tensor in the file's mapping, which is not heap.
    for weights in model.parameters():
        weights.data = weights.data.clone()
    return model


def run_batch(model: Any, tokens: Any) -> Any:
    return model(tokens.view(BATCH, BATCH_TOKENS), use_cache=False, logits_to_keep=1).logits


def decode(model: Any, tokens: Any) -> Any:
    token, cache = tokens[:1].view(1, 1), None
    for _ in range(DECODED_TOKENS):
        output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits.argmax(-1), output.past_key_values
    return output.logits


def anonymous_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def timed(task: Callable[[], Any]) -> dict[str, Any]:
    start = time.perf_counter()
    logits = task()
    seconds = time.perf_counter() - start
    digest = hashlib.sha256(logits.numpy().data).hexdigest()
    return {"seconds": seconds, "digest": digest, "anonymous_bytes": anonymous_bytes()}


def activations(task: Callable[[], Any]) -> dict[str, Any]:
    with torch.profiler.profile(profile_memory=True) as profile:
        task()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return {"bytes": max(accumulate(change for _, change in changes))}


def main() -> None:
    # The same in both runs: on two cores, a second thread would only compete with the daemons.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    text = Path("/usr/share/common-licenses/GPL-3").read_text()
    encoded = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    tokens = torch.tensor(encoded[: BATCH * BATCH_TOKENS])
    model = load()
    tasks = {"batch": lambda: run_batch(model, tokens), "decode": lambda: decode(model, tokens)}
    weight_bytes = sum(weights.nbytes for weights in model.parameters())
    print(json.dumps({"weight_bytes": weight_bytes, "tokens": DECODED_TOKENS}), flush=True)
    for line in sys.stdin:
        *how, name = line.split()
        measure = activations if how == ["activations"] else timed
        print(json.dumps(measure(tasks[name])), flush=True)


if __name__ == "__main__":
    main()
