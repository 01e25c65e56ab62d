"""Randomness that is a function of the row, so that no order of rows or workers can change it.

Saved models hold these hashes and splits rest on them: changing one changes the model format.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

KEY_SPACE = 2**64


def salt(*parts: object) -> np.uint64:
    return np.uint64(xxh3_64_intdigest("\0".join(map(str, parts)).encode()))


def mix(values: np.ndarray, *purpose: object) -> np.ndarray:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014), with one stream for each purpose."""
    mixed = values + salt(*purpose)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: np.ndarray, *purpose: object) -> np.ndarray:
    """One draw strictly between 0 and 1 for each key."""
    return ((mix(keys, *purpose) >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def gaussian(keys: np.ndarray, *purpose: object) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(uniform(keys, *purpose))


def choice(keys: np.ndarray, options: int, *purpose: object) -> np.ndarray:
    """One index below `options` for each key."""
    return (uniform(keys, *purpose) * options).astype(np.intp)
