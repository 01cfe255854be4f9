"""Makes an ensemble from labelled records: `fit` and `recalibrate`."""
