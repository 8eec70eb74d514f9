from training.gain.answers import with_gaps_estimated as with_gaps_estimated  # SHIM
