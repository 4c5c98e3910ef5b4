"""Splits the change in a product over its factors."""

import math


def log_mean_split(now: dict[str, float], usual: dict[str, float]) -> dict[str, float]:
    """Each factor's part of the difference between two products (LMDI). The parts add up to it, in any order."""
    after, before = math.prod(now.values()), math.prod(usual.values())
    logs = {factor: math.log(now[factor] / usual[factor]) for factor in now}
    growth = sum(logs.values())
    log_mean = (after - before) / growth if abs(growth) > 1e-9 else before
    return {factor: log_mean * log for factor, log in logs.items()}
