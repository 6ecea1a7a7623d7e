"""Simulates the example data. Run it to write the CSV files beside it again."""

from pathlib import Path

import numpy as np


def simulate_spring(rng):
    load = np.arange(0.5, 6.1, 0.5)
    error = np.round(1.5 + 0.5 * load, 1)
    length = 120 + 12.4 * load + rng.normal(0, error)
    return {"Load (N)": load, "Length (mm)": length.round(1), "Error (mm)": error}


def simulate_ball(rng):
    time = np.sort(rng.uniform(0, 2.4, 38))
    height = 1.8 + 12.5 * time - 4.905 * time**2 + rng.normal(0, 0.3, 38)
    height[[21, 25, 29]] -= [4.2, 5.0, 3.8]
    return {"Time (s)": time.round(3), "Height (m)": height.round(2)}


def simulate_tide(rng):
    hour = np.linspace(0, 12, 14) + rng.uniform(-0.25, 0.25, 14)
    level = 2.6 + 1.5 * np.sin(2 * np.pi * hour / 12.42) + rng.normal(0, 0.3, 14)
    return {"Time (h)": (hour + 6).round(2), "Water level (m)": level.round(2)}


def simulate_deliveries(rng):
    distance = np.sort(rng.uniform(0.5, 15, 250))
    minutes = 8 + 1.6 * distance + rng.gamma(2, 0.8 + 0.35 * distance)
    return {"Distance (km)": distance.round(2), "Delivery time (min)": minutes.round(1)}


def simulate_sensor(rng):
    volts = np.sort(rng.uniform(0.2, 4.8, 5000))
    pressure = 12 + 31 * volts + 6.5 * volts**2 - 0.7 * volts**3 + rng.normal(0, 1.2, 5000)
    return {"Output (V)": volts.round(4), "Pressure (kPa)": pressure.round(2)}


def simulate_inhibitor(rng):
    dose = np.repeat(10 ** np.arange(-1, 4.1, 0.5), 3)
    activity = 6 + 92 / (1 + (dose / 42) ** 1.2) + rng.normal(0, 3.5, len(dose))
    return {"Dose (nM)": dose.round(3), "Activity (%)": activity.round(1)}


def simulate_spectrum(rng):
    shift = np.linspace(1500, 1750, 251)
    bands = ((55, 1530, 5), (430, 1592, 10), (690, 1622, 12), (330, 1668, 17))
    peaks = sum(
        height * np.exp(-(((shift - center) / width) ** 2) / 2) for height, center, width in bands
    )
    counts = rng.poisson(150 + 0.3 * (shift - 1500) + peaks)
    return {"Raman shift (1/cm)": shift, "Counts": counts}


def simulate_houses(rng):
    area, age = rng.normal(110, 30, 90), rng.uniform(0, 80, 90)
    rooms = np.maximum(area / 28 + rng.normal(0, 0.6, 90), 1).round()
    commute, number = rng.gamma(4, 7, 90), rng.integers(1, 120, 90)
    price = 120 + 2.4 * area - 0.7 * age - 1.8 * commute + rng.normal(0, 22, 90)
    return {
        "Area (m²)": area.round(),
        "Price (k€)": price.round(),
        "Rooms": rooms,
        "Age (years)": age.round(),
        "Commute (min)": commute.round(),
        "House number": number,
    }


def generate_files():
    """Yield the name and the text of each file."""
    simulators = (
        simulate_ball,
        simulate_tide,
        simulate_deliveries,
        simulate_sensor,
        simulate_inhibitor,
        simulate_spectrum,
        simulate_houses,
        simulate_spring,
    )
    for seed, simulate in enumerate(simulators, 1):
        columns = simulate(np.random.default_rng(seed))
        rows = (",".join(f"{v:g}" for v in row) for row in zip(*columns.values(), strict=True))
        name = simulate.__name__.removeprefix("simulate_")
        yield f"{name}.csv", "\n".join([",".join(columns), *rows, ""])


if __name__ == "__main__":
    for name, text in generate_files():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
