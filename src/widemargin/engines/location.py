"""Find where input lives, and fetch it from there, without importing Dask, CuPy or PyTorch."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

import array_api_compat
import numpy as np

from widemargin.engines.array_api.device import Device
from widemargin.runtime.cluster import current_client


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith("dask") and hasattr(values, "__dask_graph__")


def is_on_device(values: Any) -> bool:
    """Whether this is an array of the array API standard, other than NumPy's."""
    return (
        not isinstance(values, np.ndarray)
        and hasattr(type(values), "__dlpack__")
        and array_api_compat.is_array_api_obj(values)
    )


def persist_together(X: Any, *vectors: Any) -> tuple[Any, ...]:
    """Start computing X and its labels or weights as one graph, if they are Dask collections.

    Computed apart, the results of a merge or a shuffle may list the rows in different orders.
    """
    inputs = X, *vectors
    if not (is_dask(X) and any(map(is_dask, vectors))):
        return inputs
    persisted = iter(current_client()[0].persist([_renamed(p) for p in inputs if is_dask(p)]))
    return tuple(next(persisted) if is_dask(part) else part for part in inputs)


def _renamed(collection: Any) -> Any:
    """Give the blocks new keys, so that blocks cached by an earlier call never meet new labels."""
    mapper = getattr(collection, "map_partitions", None) or collection.map_blocks
    return mapper(_same, uuid4().hex, meta=collection._meta)


def _same(block: Any, _: str) -> Any:
    return block


def on_host(values: Any) -> Any:
    """Bring a vector, such as the labels, from a cluster or a device. Return others as they are."""
    if is_dask(values):
        values = current_client()[0].compute(values).result()
    return Device.of(values).get(values) if is_on_device(values) else values
