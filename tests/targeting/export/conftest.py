"""Each engine, as a function that loads a frame as the table `rows`, and runs a query on it."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import pytest

from funnel.tables import sql


@pytest.fixture(scope="session")
def duckdb_engine():
    def run(query, rows):
        return duckdb.connect().register("rows", rows).sql(query).pl()

    return run


@pytest.fixture(scope="session")
def postgres_engine():
    import psycopg

    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, password = probe.getsockname()[1], os.urandom(12).hex()
        probe.close()
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)

        def server(program, *words):
            subprocess.run(
                [Path(found).with_name(program), "-D", f"{folder}/data", *words], user=user, cwd=folder, check=True
            )

        server(
            "initdb",
            "-U",
            "funnel",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        server("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c jit=off")
        try:
            with psycopg.connect(
                host="127.0.0.1", port=port, user="funnel", password=password, dbname="postgres", autocommit=True
            ) as connection:
                yield lambda query, rows: _in_postgres(connection, query, rows)
        finally:
            server("pg_ctl", "stop", "-m", "immediate")


def _in_postgres(connection, query, rows):
    kinds = {pl.String: "text", pl.Float64: "float8", pl.Boolean: "boolean"}
    columns = ", ".join(f"{sql.name(name)} {kinds.get(kind, 'bigint')}" for name, kind in rows.schema.items())
    connection.execute(f'DROP TABLE IF EXISTS "rows"; CREATE TABLE "rows" ({columns})')
    with connection.cursor().copy('COPY "rows" FROM STDIN') as copy:
        for row in rows.iter_rows():
            copy.write_row(row)
    found = connection.execute(query)
    return pl.DataFrame(
        found.fetchall(), [one.name for one in found.description], orient="row", infer_schema_length=None
    )


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {"spark.ui.enabled": False, "spark.sql.shuffle.partitions": 1, "spark.driver.host": "127.0.0.1"}
    settings |= {
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("spark")),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    settings["spark.sql.codegen.factoryMode"] = "NO_CODEGEN"  # compiling each query takes longer than running it
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


@pytest.fixture(scope="session")
def spark_engine(spark):
    def run(query, rows):
        spark.createDataFrame(rows.to_arrow()).createOrReplaceTempView("rows")
        return pl.DataFrame(spark.sql(query).toArrow())

    return run


@pytest.fixture(params=["duckdb", *(pytest.param(name, marks=pytest.mark.engines) for name in ("postgres", "spark"))])
def engine(request):
    return request.param, request.getfixturevalue(f"{request.param}_engine")
