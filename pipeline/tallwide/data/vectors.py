"""Lists of numbers with one length, such as embeddings, and Spark ML's vectors. Each becomes columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0


def is_spark_vector(arrow_type: pa.DataType) -> bool:
    return types.is_struct(arrow_type) and [it.name for it in arrow_type] == _SPARK_FIELDS


def may_be_vectors(arrow_type: pa.DataType) -> bool:
    if types.is_list(arrow_type) or types.is_large_list(arrow_type) or types.is_fixed_size_list(arrow_type):
        return types.is_floating(arrow_type.value_type) or types.is_integer(arrow_type.value_type)
    return is_spark_vector(arrow_type)


def element_type(arrow_type: pa.DataType) -> pa.DataType:
    narrow = getattr(arrow_type, "value_type", None) in (pa.float16(), pa.float32())
    return pa.float32() if narrow else pa.float64()


def vector_lengths(column: pa.Array) -> set[int]:
    """An empty list counts as a null."""
    if is_spark_vector(column.type):
        form, size, _, values = column.flatten()
        lengths = pc.if_else(pc.equal(form, _SPARSE), size, pc.list_value_length(values))
    else:
        lengths = pc.list_value_length(column)
    return set(pc.unique(lengths).to_pylist()) - {None, 0}


def elements(column: pa.Array, length: int) -> np.ndarray:
    """A row for each element, and a column for each vector."""
    wanted = element_type(column.type)
    fields: list[pa.Array] = column.flatten() if is_spark_vector(column.type) else [None, None, None, column]
    form, _, indices, values = fields
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    flat = values.flatten().cast(wanted, safe=False).to_numpy(zero_copy_only=False)
    sparse = np.zeros(len(column), bool) if form is None else form.fill_null(1).to_numpy() == _SPARSE
    in_sparse = np.repeat(sparse, counts)
    matrix = np.full((length, len(column)), np.nan, flat.dtype)
    matrix[:, (counts > 0) & ~sparse] = flat[~in_sparse].reshape(-1, length).T
    if sparse.any():
        matrix[:, sparse] = 0
        rows = np.repeat(np.flatnonzero(sparse), counts[sparse])
        matrix[indices.filter(pa.array(sparse)).flatten().to_numpy(), rows] = flat[in_sparse]
    return matrix
