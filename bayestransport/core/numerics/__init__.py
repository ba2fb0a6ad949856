"""Array methods that know nothing of targets: balancing, regression and quasi-random points."""
