"""Reads the draws in a checkpoint. This needs no model, and works for files of every release."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from ppmh.engine.checkpoint.store import FileEntry, Store
from ppmh.results.inference_data import SAMPLE_DIMS, dataset, inference_data


def group_entry(name: str, group: Any) -> FileEntry:
    """Describe a dataset that has no draws yet: its variables, dimensions and labels."""
    variables = {key: list(x.dims) for key, x in group.data_vars.items()}
    labelled = [dim for dim in group.coords if dim not in SAMPLE_DIMS]
    arrays = [group[key].values for key in (*variables, *labelled)]
    plain = [x.astype(str) if x.dtype == object else x for x in arrays]
    return FileEntry("group", {"group": name, "variables": variables, "coords": labelled}, plain)


def _joined(described: FileEntry, blocks: list[dict[str, Any]], attrs: Mapping[str, Any]) -> Any:
    variables = described.meta["variables"]
    arrays = dict(zip(variables, described.arrays, strict=False))
    coords = dict(zip(described.meta["coords"], described.arrays[len(variables) :], strict=True))
    for name in variables if blocks else ():
        if all(name in block for block in blocks):
            arrays[name] = np.concatenate([block.pop(name) for block in blocks], axis=1)
        else:  # an automatic deterministic, which grew too large
            del arrays[name]
    leading = SAMPLE_DIMS if any(dims[:1] == ["chain"] for dims in variables.values()) else ()
    dims = {name: own[len(leading) :] for name, own in variables.items()}
    return dataset(arrays, leading, dims, coords, **attrs)


def read_checkpoint(path: str | os.PathLike[str]) -> Any:
    """Return the draws in a checkpoint as ArviZ inference data, even while its run goes on.

    Examples:
        >>> import tempfile, ppmh as pm
        >>> with tempfile.TemporaryDirectory() as folder, pm.Model():
        ...     x = pm.Normal("x")
        ...     result = pm.sample(random_seed=1, quiet=True, checkpoint=f"{folder}/fit.ppmh")
        ...     pm.read_checkpoint(f"{folder}/fit.ppmh").posterior["x"].shape
        (4, 1000)
    """
    described: dict[str, FileEntry] = {}
    blocks: dict[str, list[dict[str, Any]]] = {}
    with closing(Store(path, writing=False)) as store:
        if store.state is None:
            raise store.refusal("is empty: no run has saved to it yet.")
        for entry in store.entries():
            if entry.kind == "group":
                described[entry.meta["group"]] = entry
            elif entry.kind == "draws":
                group = entry.meta["group"]
                names = entry.meta.get("names", described[group].meta["variables"])
                blocks.setdefault(group, []).append(dict(zip(names, entry.arrays, strict=True)))
    attrs = {"posterior": store.state.meta["attrs"]}
    return inference_data(
        {
            name: _joined(entry, blocks.get(name, []), attrs.get(name, {}))
            for name, entry in described.items()
        }
    )
