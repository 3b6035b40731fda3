"""Write reference quantiles for posteriors of more_models.py, from a cautious NUTS run.

python references.py rats pilots
"""

import json
import sys

import more_models
import numpy as np
import nutpie
import pymc
from arviz_stats.base import array_stats
from models import folder
from race import declare

for name in sys.argv[1:] or more_models.MODELS:
    model = declare(pymc, more_models.MODELS[name])
    compiled = nutpie.compile_pymc_model(model)
    result = nutpie.sample(
        compiled, draws=2000, chains=4, seed=0, target_accept=0.99, progress_bar=False
    )
    variables = {}
    for variable in model.free_RVs:
        x = result.posterior[variable.name].values
        x = x.reshape(*x.shape[:2], -1)
        at = np.quantile(x, [0.05, 0.5, 0.95], axis=(0, 1))
        hits = (x[:, :, None] <= at).astype(float)
        ess = array_stats.ess(hits, chain_axis=0, draw_axis=1, method="mean").min()
        below = hits.mean(axis=(0, 1))
        variables[variable.name] = {"ess": ess, "at": at.tolist(), "below": below.tolist()}
    divergences = int(result.sample_stats["diverging"].sum())
    reference = {"source": f"nutpie, {divergences} divergences", "variables": variables}
    (folder() / "reference" / f"{name}.json").write_text(json.dumps(reference))
    print(name, reference["source"])
