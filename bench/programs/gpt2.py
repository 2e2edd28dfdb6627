"""GPT-2 in PyTorch, with its weights on the heap. Answers each line of input with one of JSON.

TASK                runs it, and times it: batch, all-cores, decode or warm-up
activations TASK    runs it, and gives the most bytes that its tensors took at once

The first argument is the model's folder. With "download NAME" after it, that is only filled. With
"sectioned", the matrices go into the section "weights", through far.h.
"""

import ctypes
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from tasks import ALL_BUT_ONE, CORES
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH = 8
BATCH_TOKENS = 256
DECODED_TOKENS = 8


def download(name: str, folder: str) -> None:
    for kind in (AutoTokenizer, AutoModelForCausalLM):
        kind.from_pretrained(name).save_pretrained(folder)


def load(folder: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    # The loader may leave a tensor in the file's mapping, which is not heap.
    for weights in model.parameters():
        weights.data = weights.data.clone()
    return model


def move_to_section(model: Any) -> None:
    """Lays the matrices out in one block, in the order in which a pass reads them."""
    layers = [weights for weights in model.transformer.h.parameters() if weights.dim() == 2]
    matrices = [*layers, model.lm_head.weight]
    size = sum(matrix.nbytes for matrix in matrices)
    far = ctypes.CDLL(None)
    far.far_alloc.argtypes = [ctypes.c_int32, ctypes.c_size_t, ctypes.c_size_t]
    far.far_alloc.restype = ctypes.c_void_p
    address = far.far_alloc(far.far_section(b"weights"), size, 0)
    if address is None:
        raise MemoryError
    block = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.float32)
    for matrix, place in zip(matrices, block.split([m.numel() for m in matrices]), strict=True):
        matrix.data = place.view_as(matrix).copy_(matrix)


def run_batch(model: Any, tokens: Any, threads: int) -> Any:
    torch.set_num_threads(threads)
    return model(tokens.view(BATCH, BATCH_TOKENS), use_cache=False, logits_to_keep=1).logits


def decode(model: Any, tokens: Any, count: int) -> Any:
    torch.set_num_threads(ALL_BUT_ONE)
    token, cache = tokens[:1].view(1, 1), None
    for _ in range(count):
        output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits.argmax(-1), output.past_key_values
    return output.logits


def timed(task: Callable[[], Any]) -> dict[str, Any]:
    start = time.perf_counter()
    logits = task()
    seconds = time.perf_counter() - start
    digest = hashlib.sha256(logits.numpy().data).hexdigest()
    return {"seconds": seconds, "digest": digest}


def activations(task: Callable[[], Any]) -> dict[str, Any]:
    with torch.profiler.profile(profile_memory=True) as profile:
        task()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return {"bytes": max(accumulate(change for _, change in changes))}


def main(folder: str, mode: str = "", name: str = "") -> None:
    if mode == "download":
        return download(name, folder)
    torch.set_grad_enabled(False)
    text = Path("/usr/share/common-licenses/GPL-3").read_text()
    encoded = AutoTokenizer.from_pretrained(folder)(text, verbose=False).input_ids
    tokens = torch.tensor(encoded[: BATCH * BATCH_TOKENS])
    model = load(folder)
    if mode == "sectioned":
        move_to_section(model)
    tasks = {
        "batch": lambda: run_batch(model, tokens, ALL_BUT_ONE),
        "all-cores": lambda: run_batch(model, tokens, CORES),
        "decode": lambda: decode(model, tokens, DECODED_TOKENS),
        "warm-up": lambda: decode(model, tokens, 2),
    }
    weight_bytes = sum(weights.nbytes for weights in model.parameters())
    facts = {"weight_bytes": weight_bytes, "passes": DECODED_TOKENS}
    for line in sys.stdin:
        *how, task = line.split()
        measure = activations if how == ["activations"] else timed
        print(json.dumps(measure(tasks[task]) | facts), flush=True)
    # Python's own exit would fetch every object, only to free it.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
