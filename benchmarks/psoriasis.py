"""The plaque psoriasis network: three trials' rows and FIXTURE's published arms, under a probit
link.

Arguments: the folder that holds ipd.csv and agd.csv, and a file for the draws of one contrast.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayestransport as bt


def fixture_result(folder: Path) -> bt.Result:
    """The published fixed-effect analysis, carried to FIXTURE's own patients."""
    rows = pd.read_csv(folder / "ipd.csv").query("studyc.str.startswith('UNCOVER')")
    arms = pd.read_csv(folder / "agd.csv").query("studyc == 'FIXTURE'")
    arms[["prevsys", "psa"]] /= 100
    summaries = {
        name: {"mean": f"{name}_mean", "sd": f"{name}_sd"} for name in ("durnpso", "bsa", "weight")
    }
    summaries |= {"prevsys": "prevsys", "psa": "psa"}
    roles = {"treatment": "trtc", "control": "PBO", "study": "studyc"}
    evidence = [
        bt.Trial(rows, outcome="pasi75", **roles),
        bt.PublishedArms(arms, events="pasi75_r", n="pasi75_n", summaries=summaries, **roles),
    ]
    wide = bt.Prior("Normal", sigma=10)
    # The published priors have SD 10 per ten years, per 100% of the body and per 10 kg.
    per_unit = {"durnpso": 1.0, "bsa": 0.1, "weight": 1.0}
    terms = {name: bt.Prior("Normal", sigma=sigma) for name, sigma in per_unit.items()}
    model = bt.Model(
        evidence,
        modifiers=list(summaries),
        same_modifiers=["IXE_Q2W", "IXE_Q4W", "SEC_150", "SEC_300"],
        link="probit",
        priors=bt.Priors(
            intercept=wide,
            effect=wide,
            modifiers=wide,
            prognostic=wide,
            terms=terms,
            study_sd=0,
            baseline_sd=10,
        ),
    )
    fit = bt.fit(model, seed=1, progress=False)
    return bt.transport(fit, bt.Target.from_study(fit, "FIXTURE"))


if __name__ == "__main__":
    result = fixture_result(Path(sys.argv[1]))
    np.savetxt(sys.argv[2], result.effect(arm="SEC_300", versus="IXE_Q2W"))
    print(result.mean_outcome().mean(("chain", "draw")).to_series().round(3).to_dict())
