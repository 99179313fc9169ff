"""Logistic regression on age, sex, site and the like, with no image: what a confound alone can score."""

from kqfold.methods.classify.linear import Linear


class CovariatesOnly(Linear):
    """The method `covariates`."""

    label = "Covariates only"
    reads = "covariates"
