"""Whether a booster is handing a metric its own objective's predictions, and not raw scores.

Neither booster tells a metric which, and the numbers cannot: raw scores may lie in [0, 1] too. Only
the booster's own call, further up the stack, knows.
"""

import inspect
import json

_CUSTOM = {"none", "null", "custom", "na"}  # LightGBM's names for a custom objective


def built_in_objective() -> str | None:
    """The objective whose predictions the metric has got, or None if it has raw scores."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("lightgbm.basic", "__inner_eval"):
            name = str(frame.f_locals["self"].params.get("objective") or "regression")
            return None if name.lower() in _CUSTOM else name
        if place == ("xgboost.core", "eval_set") and not frame.f_locals["output_margin"]:
            learner = json.loads(frame.f_locals["self"].save_config())["learner"]
            name = str(learner["objective"]["name"])
            return None if name == "binary:logitraw" else name
    return None
