"""Each workload takes the service and the R session, and yields its races."""

from workloads import (
    awkward,
    catalog,
    generalized,
    linear,
    random_effects,
    renderings,
    resampling,
    service,
    ways_in,
)

WORKLOADS = {
    "small": service.small,
    "upload": service.upload,
    "ols": linear.ols,
    "factorial": linear.factorial,
    "tukey": linear.tukey,
    "many": linear.many,
    "logistic": generalized.logistic,
    "families": generalized.families,
    "crossed": random_effects.crossed,
    "slopes": random_effects.slopes,
    "moments": random_effects.moments,
    "bootstrap": resampling.bootstrap,
    "simulation": resampling.simulation,
}
ON_REQUEST = {
    "shapes": awkward.shapes,
    "splits": awkward.splits,
    "catalog": catalog.catalog,
    "interfaces": ways_in.interfaces,
    "renderings": renderings.renderings,
}
