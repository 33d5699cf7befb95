def trend(candles, window, margin):
    """Buy an equal share above the mean plus a margin, and sell it below the mean less as much."""
    close = candles["close"]  # time x coin; NaN before a coin lists
    gap = close / close.rolling(window).mean() - 1
    held = (gap > 0).where(gap.abs() > margin).astype(float).ffill(limit=window)
    return held / close.shape[1]  # NaN is cash
