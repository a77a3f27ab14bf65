"""Makes a savepoint for each row, and tags its long statement as sqlcommenter does. Arguments: host and port."""

import sys
import time

from sqlalchemy import create_engine, text

engine = create_engine(f"postgresql+psycopg://app@{sys.argv[1]}:{sys.argv[2]}/postgres")
insert = text(
    f"INSERT INTO elsewhere SELECT :row WHERE '{'x' * 600}' <> '' /*controller='import',route='upload'*/"
)

for _ in range(200):
    with engine.begin() as connection:
        for row in range(130):
            with connection.begin_nested():
                connection.execute(insert, {"row": row})
                time.sleep(0.002)
            time.sleep(0.002)
    time.sleep(0.2)
