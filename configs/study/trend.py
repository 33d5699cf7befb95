def trend(candles, days, short=False):
    """Hold an equal share of each coin while it closes above its mean; else nothing, or a short."""
    close, members = candles["close"], candles["universe"]
    above = (close > close.rolling(f"{days}D").mean()).astype(float)
    side = 2 * above - 1 if short else above
    return (side * members).div(members.sum(axis=1), axis=0)
