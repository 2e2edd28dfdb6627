"""Runs the model that export_gpt2.py wrote to FOLDER in onnxruntime, PASSES times."""

import sys
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from tasks import ALL_BUT_ONE, serve


def main(folder: Path, passes: int) -> None:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ALL_BUT_ONE
    model = folder / "model.onnx"
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    embedded = numpy.load(folder / "input.npy")

    def infer(count: int) -> list[Any]:
        inputs = (numpy.roll(embedded, shift, axis=0) for shift in range(count))
        return [session.run(None, {"input": each})[0][-1].copy() for each in inputs]

    tasks = {"warm-up": lambda: infer(2), "infer": lambda: infer(passes)}
    facts = {"weight_bytes": model.stat().st_size, "passes": passes}
    serve(tasks, lambda logits: numpy.stack(logits).tobytes(), **facts)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
