"""How far an answer rests on priors and on unmeasured differences."""
