"""Arrays as fields of saved values: exact, compact and without pickle."""

import base64
import io
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


def _to_text(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)


Array = Annotated[np.ndarray, PlainValidator(_to_array), PlainSerializer(_to_text, when_used="json")]


class Learned(BaseModel):
    """Something learned from training rows, which saves as JSON."""

    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, defer_build=True, ser_json_inf_nan="constants"
    )
