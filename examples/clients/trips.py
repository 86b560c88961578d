"""Needs `pip install adbc-driver-flightsql pyarrow pandas`."""

import os
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight
import pandas as pd
import pyarrow as pa


def login() -> dict[str, str]:
    if "MAPFOLD_USER" in os.environ:
        options = {"username": os.environ["MAPFOLD_USER"], "password": os.environ["MAPFOLD_PASSWORD"]}
    else:
        options = {"adbc.flight.sql.authorization_header": f"Bearer {os.environ['MAPFOLD_TOKEN']}"}
    if "MAPFOLD_TLS_CA" in os.environ:
        options["adbc.flight.sql.client_option.tls_root_certs"] = Path(os.environ["MAPFOLD_TLS_CA"]).read_text()
    return options


def main() -> None:
    with flight.connect(os.environ["MAPFOLD_URL"], db_kwargs=login()) as connection, connection.cursor() as cursor:
        trips = pd.DataFrame({"city": ["Oslo", "Lima"], "fare": [12.5, 4.0]})
        cursor.adbc_ingest("python_trips", pa.table(trips), mode="replace")
        cursor.executemany("INSERT INTO python_trips VALUES (?, ?)", [("Oslo", 20.0), ("Lima", 1.0)])

        sql = "SELECT city, sum(fare) AS total FROM python_trips WHERE fare > ? GROUP BY city ORDER BY city"
        totals: pd.DataFrame = cursor.execute(sql, (2,)).fetch_df()
        for city, total in totals.itertuples(index=False):
            print(f"{city} {total:.2f}")


if __name__ == "__main__":
    main()
