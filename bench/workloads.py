"""The tensors that are saved and loaded: all float32, with seeded random values."""

import math

import numpy as np

Shapes = dict[str, tuple[int, ...]]


def bert_shapes(scale: float = 1) -> Shapes:
    """BERT-base with Adam's two slots for each weight: 597 tensors, 1.3 GB."""
    width = 768
    weights: Shapes = {
        "embeddings/word_embeddings": (math.ceil(30522 * scale), width),
        "embeddings/position_embeddings": (512, width),
        "embeddings/token_type_embeddings": (2, width),
    }
    dense = {"pooler/dense": (width, width)}
    norms = ["embeddings"]
    for layer in range(math.ceil(12 * scale)):
        scope = f"encoder/layer_{layer}"
        for part in ("self/query", "self/key", "self/value", "output/dense"):
            dense[f"{scope}/attention/{part}"] = (width, width)
        dense[f"{scope}/intermediate/dense"] = (width, 4 * width)
        dense[f"{scope}/output/dense"] = (4 * width, width)
        norms += [f"{scope}/attention/output", f"{scope}/output"]
    for scope, shape in dense.items():
        weights |= {f"{scope}/kernel": shape, f"{scope}/bias": shape[1:]}
    for scope in norms:
        weights |= {f"{scope}/LayerNorm/beta": (width,), f"{scope}/LayerNorm/gamma": (width,)}
    return {f"bert/{name}{slot}": shape for name, shape in weights.items() for slot in ("", "/adam_m", "/adam_v")}


def table_shapes(scale: float = 1) -> Shapes:
    """One embedding table of 2 GiB."""
    return {"table": (math.ceil(4_194_304 * scale), 128)}


def many_shapes(scale: float = 1) -> Shapes:
    """50,000 tensors of 1 KiB."""
    return {f"layer_{index // 10}/weight_{index % 10}": (256,) for index in range(math.ceil(50_000 * scale))}


SHAPES = {"bert": bert_shapes, "table": table_shapes, "many": many_shapes}


def arrays(workload: str, scale: float = 1) -> dict[str, np.ndarray]:
    """The workload "bert", "table" or "many"."""
    random = np.random.default_rng(0)
    block = random.random(2**18, dtype=np.float32)

    def filled(shape: tuple[int, ...]) -> np.ndarray:
        # Scaling one block is much quicker than drawing every value, and still leaves a disk no two blocks alike.
        values = np.empty(shape, np.float32)
        flat = values.reshape(-1)
        for start in range(0, flat.size, block.size):
            part = flat[start : start + block.size]
            np.multiply(block[: part.size], 1 + random.random(), out=part)
        return values

    return {name: filled(shape) for name, shape in SHAPES[workload](scale).items()}


def size_of(workload: str, scale: float = 1) -> int:
    return sum(4 * math.prod(shape) for shape in SHAPES[workload](scale).values())
