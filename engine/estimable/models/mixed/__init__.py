"""Linear mixed models: y = Xβ + Zu + e, with Var(y) = σ²V and V = I + Σ γₐVₐ.

The γₐ are the entries of each random term's relative covariance Γ, so V is linear in them.
`layout` orders the effects, `crossproducts` reduces the rows once, `criterion` gives the profiled
deviance with its derivatives, `descent` finds a minimum and `optimizer` the best one, and
`small_sample` turns the derivatives into df.
"""
