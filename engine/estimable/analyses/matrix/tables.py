from estimable.core.table import Count, CountKey, Flag, Key, Number, OnRequest, Table, Tables
from estimable.inference.estimates import Inference


class ResponseContrasts(Inference):
    """Each single contrast, for each response."""

    response: Key
    name: Key
    p_adjusted: Number


class ResponseJointTests(Table):
    """Each joint contrast, for each response."""

    response: Key
    name: Key
    statistic: Number
    df: Count
    df_error: Count
    p_value: Number
    p_adjusted: Number


class ResponseFits(Table):
    """Each response's fit, on the rows that it has."""

    response: Key
    rank: Count
    df_residual: Count
    sigma: Number


class DesignColumns(Table):
    """Which coefficients mean something by themselves."""

    column: Key
    estimable: Flag


class MinimumNormCoefficients(Table):
    """Of all least-squares solutions, the shortest."""

    response: Key
    column: Key
    estimate: Number


class NullSpace(Table):
    """Orthonormal combinations of the columns that are zero on every row."""

    vector: CountKey
    column: Key
    weight: Number


class FittedValues(Table):
    """Each response's fitted values."""

    response: Key
    row: CountKey
    estimate: Number


class Projection(Table):
    """The hat matrix."""

    row_1: CountKey
    row_2: CountKey
    weight: Number


class MatrixTables(Tables):
    contrasts: ResponseContrasts | None
    joint: ResponseJointTests | None
    fit: ResponseFits
    columns: DesignColumns
    coefficients: OnRequest[MinimumNormCoefficients]
    null_space: OnRequest[NullSpace]
    fitted: OnRequest[FittedValues]
    projection: OnRequest[Projection]
