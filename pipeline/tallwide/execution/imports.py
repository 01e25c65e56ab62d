"""A faster start for the processes that are wholly ours."""

import sys

process_is_ours = False
"""Set by the command line. In a user's process, XGBoost must keep its scikit-learn wrappers."""


def import_xgboost_lightly() -> None:
    """XGBoost imports scikit-learn if it can, which takes a second and 100 MB, for wrappers we never use."""
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        try:
            import xgboost  # noqa: F401
        finally:
            del sys.modules["sklearn"]


def import_xgboost() -> None:
    if process_is_ours:
        import_xgboost_lightly()
    import xgboost  # noqa: F401
