"""From terms to the blocks of the linear predictor."""
