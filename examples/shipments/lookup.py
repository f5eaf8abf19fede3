from functools import cache
from pathlib import Path

import headrace as hr


@cache
def cities() -> dict[str, str]:
    rows = hr.read(Path(__file__).with_name("cities.csv"), types={"zip": "text"}).stream()
    return {row["zip"]: row["city"] for row in rows}


def city(zip: str) -> str:
    """It gets the column that its parameter is named after. An error rejects the row."""
    if zip not in cities():
        raise LookupError(f"no city has the zip code {zip}")
    return cities()[zip]
