"""Variance components: y = Xβ + ΣZₜuₜ + e, with a variance for each random intercept t.

Two routes lead to one `Decomposition`. `fitted` binds a model in memory, for REML, ML and Henderson
III (`sequential`). `streamed` never holds the rows: `rows` hands them out in blocks, `sums` and
`cells` reduce them, and `moments` solves Henderson I. Both take their BLUPs from `prediction`.
"""
