"""An export replaces a file only once it is whole."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppmh as pm

DRAWS = xr.Dataset({"x": (("chain", "draw"), [[0.5, 1.5]])})
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and pipes")


@pytest.mark.parametrize("name", ["draws.csv", "draws.csv.gz", "draws.xz"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, name, failure):
    def fail(*_, **__):
        raise failure

    pm.to_csv(DRAWS, path := tmp_path / name)
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(np, "hstack", fail)  # after the header is written
        pm.to_csv(DRAWS + 1, path)
    assert pd.read_csv(path)["x"].tolist() == [0.5, 1.5] and os.listdir(tmp_path) == [name]


@posix
def test_links_and_permissions_stay(tmp_path):
    (real := tmp_path / "real.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    pm.to_csv(DRAWS, link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert len(pd.read_csv(real)) == 2


@posix
def test_pipes_and_standard_output_are_written_to(tmp_path, capfd):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(pipe.read_text)
        pm.to_csv(DRAWS, pipe)
    pm.to_csv(DRAWS, "/dev/stdout")
    assert text.result() == capfd.readouterr().out == '"chain","draw","x"\n0,0,0.5\n0,1,1.5\n'


def test_columns_that_collide_as_text_are_refused(tmp_path):
    coords = {"i": ["a", "a, b"], "j": ["b, c", "c"]}
    draws = xr.Dataset({"x": (("chain", "draw", "i", "j"), np.zeros((1, 1, 2, 2)))}, coords)
    with pytest.raises(ValueError, match=r"Two columns.*x\[a, b, c\]"):
        pm.to_csv(draws, tmp_path / "draws.csv")
