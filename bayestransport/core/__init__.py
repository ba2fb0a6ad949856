"""What every layer uses: arrays, errors, number formats, solvers and safe writes."""
