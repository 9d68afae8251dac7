"""The bootstrap of a model's coefficients or means.

`schemes` decides what is resampled, and `resamplers` which method serves it. `counts` draws rows
or clusters, which `weighted` refits in batches and `refits` one by one. `residuals`, `responses`
and `effects` draw new responses for linear, generalized and mixed models.
`run` draws them in chunks, and `summary` turns them into figures and notes.

A batch of replicates is an array (replicates, 1 or 2, statistics): each statistic less its
estimate, and for a studentized interval its standard error. NaN marks a failure.
"""
