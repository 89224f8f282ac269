"""Daily bill from a meter feed. The feed lists the newest hour first, and an hour's corrections in order."""
import numpy as np
import pandas as pd

METERS = {"bakery": 14.0, "laundry": 9.5, "workshop": 21.0}
DAY = pd.Timestamp("2024-01-15")
HOURS = [8, 9, 10, 11]
REVISIONS = ["estimate", "provisional", "final"]
ERROR = {"estimate": 0.25, "provisional": 0.05, "final": 0.0}
TARIFF = pd.Series({8: 0.31, 9: 0.29, 10: 0.24, 11: 0.22}, name="price")
STANDING_CHARGE = 0.45

rng = np.random.default_rng(42)


def feed(typical):
    rows = []
    billed = 0.0
    for hour in reversed(HOURS):
        actual = round(typical * rng.uniform(0.7, 1.3), 2)
        billed += actual
        for revision in REVISIONS:
            rows.append({
                "time": DAY + pd.Timedelta(hours=hour),
                "revision": revision,
                "kwh": round(actual * (1 + ERROR[revision]), 2),
            })
    return pd.DataFrame(rows), billed


def chronological(frame):
    return frame.set_index("time").sort_index(level="time", kind="stable")


def latest_only(frame):
    return frame[~frame.index.duplicated(keep="last")]


def priced(frame):
    return (
        frame.assign(hour=frame.index.hour)
        .join(TARIFF, on="hour")
        .assign(cost=lambda f: f["kwh"] * f["price"])
    )


def summary(name, frame, register):
    return {
        "meter": name,
        "kwh": frame["kwh"].sum(),
        "register": register,
        "peak_hour": int(frame.loc[frame["kwh"].idxmax(), "hour"]),
        "due": frame["cost"].sum() + STANDING_CHARGE,
    }


lines = []
for name, typical in METERS.items():
    raw, register = feed(typical)
    hourly = raw.pipe(chronological).pipe(latest_only).pipe(priced)
    print(f"{name}: {len(raw)} records, {len(hourly)} hours")
    lines.append(summary(name, hourly, register))

bill = pd.DataFrame(lines).set_index("meter")
bill["share"] = bill["due"] / bill["due"].sum()
print(bill.round(2).to_string())
print("total due:", round(bill["due"].sum(), 2))

VAT = 0.19
for meter, line in bill.sort_values("due", ascending=False).iterrows():
    gross = line["due"] * (1 + VAT)
    unit = line["due"] / line["kwh"]
    print(f"invoice {DAY:%Y%m%d}-{meter}: {gross:.2f} with VAT")
    print(f"  {unit:.3f} a kWh, busiest at {int(line.peak_hour)}:00")

gap = (bill["kwh"] - bill["register"]).abs()
if (gap > 0.05).any():
    wrong = ", ".join(gap[gap > 0.05].index)
    raise ValueError(f"usage does not reconcile with the register for {wrong}")
print("reconciled")
